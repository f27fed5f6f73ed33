"""Predict, from paths alone, the files that `load_dataset` reads where a card has no configs.

The rules are those of `datasets` 5, and the tests hold them against it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hubzarr._common.paths import basename

_TABLES = {
    "csv": "csv tsv",
    "json": "json jsonl ndjson",
    "parquet": "parquet geoparquet gpq",
    "arrow": "arrow",
    "text": "txt",
    "conll": "conll conllu",
    "webdataset": "tar",
    "xml": "xml",
    "hdf5": "hdf5 h5",
    "eval": "eval",
    "harbor": "toml md",
    "lance": "lance",
    "tsfile": "tsfile",
    "vortex": "vortex",
    "fasta": "fa fasta fna ffn faa frn afa",
    "genbank": "gb gbk genbank",
    "fastq": "fq fastq",
}
# These come with a table of metadata. What a zip holds cannot be told from its name.
_FOLDERS = {
    "image": "blp bmp dib bufr cur pcx dcx dds ps eps fit fits fli flc ftc ftu gbr gif grib png "
    "apng jp2 j2k jpc jpf jpx j2c icns ico im iim tif tiff jfif jpe jpg jpeg msp pcd pxr pbm pgm "
    "ppm pnm psd bw rgb rgba sgi ras tga icb vda vst webp wmf emf xbm xpm",
    "audio": "mpg aiff au avr caf flac htk svx mat4 mat5 mpc2k ogg paf pvf raw rf64 sd2 sds ircam "
    "voc w64 wav nist wavex wve xi mp3 opus 3gp 3g2 asf flv m4v webm f4v wmv wma ogm mxf nut",
    "video": "mpeg avi mp4 mov mkv",
    "mesh": "glb gltf ply stl",
    "pdf": "pdf",
    "nifti": "nii",
    "pdb": "pdb ent",
    "mmcif": "cif mmcif",
    "zip": "zip",
}
FORMATS = {suffix: name for name, text in (_TABLES | _FOLDERS).items() for suffix in text.split()}

_METADATA = {"metadata.csv", "metadata.jsonl", "metadata.parquet"}
_IGNORED = {
    "README.md",
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "dummy_data.zip",
}
_TIE_BREAK = ("parquet", "lance", "vortex", "arrow", "jsonl", "json", "csv")
_KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SEP = "[-._ 0-9]"
_IN_FOLDER = ("(^|/){0}/", "(^|/){0}{1}[^/]*/", "{1}{0}/", "{1}{0}{1}[^/]*/")
_IN_FILE_NAME = ("(^|/){0}{1}[^/]*$", "{1}{0}{1}[^/]*$")
_SHARDED = re.compile(r"data/([^/]*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_HIDDEN = re.compile(r"(^|/)(\.|__[^/]*/)")


@dataclass(frozen=True)
class Loaded:
    """The files that `load_dataset` would read, and their format."""

    format: str
    splits: dict[str, list[str]]  # the files, in the order of their rows


def is_visible(path: str) -> bool:
    return not _HIDDEN.search(path) and basename(path) not in _IGNORED


def is_data(path: str) -> bool:
    return any(suffix in FORMATS for suffix in suffixes(path))


def is_metadata_table(path: str) -> bool:
    return basename(path) in _METADATA


def suffixes(path: str) -> list[str]:
    return basename(path).lower().split(".")[1:]


def infer(paths: Iterable[str]) -> Loaded | None:
    """Return None if `load_dataset` would find nothing to read, or formats that disagree."""
    splits = _find_splits(sorted(filter(is_visible, paths)))
    formats = {_commonest_format(files) for files in splits.values()}
    if len(formats) != 1 or not (name := formats.pop()):
        return None

    def is_read(path: str) -> bool:
        formats = {FORMATS.get(suffix) for suffix in suffixes(path)}
        return bool(formats & {name, "zip"}) or (name in _FOLDERS and is_metadata_table(path))

    # Metadata adds no rows, so its place among the files does not matter.
    order = is_metadata_table if name in _FOLDERS else lambda path: False
    return Loaded(
        name, {split: sorted(filter(is_read, files), key=order) for split, files in splits.items()}
    )


def _find_splits(paths: list[str]) -> dict[str, list[str]]:
    sharded: dict[str, list[str]] = {}
    for match in filter(None, map(_SHARDED.fullmatch, paths)):
        sharded.setdefault(match[1], []).append(match[0])
    if sharded:
        names = [*(name for name in _KEYWORDS if name in sharded), *sorted(sharded)]
        return {name: sharded[name] for name in names}
    for patterns in _split_patterns():
        splits = {
            split: [path for regex in regexes for path in filter(re.compile(regex).search, paths)]
            for split, regexes in patterns.items()
        }
        if any(splits.values()):
            return {split: files for split, files in splits.items() if files}
    return {"train": paths}


def _split_patterns() -> Iterator[dict[str, list[str]]]:
    yield {"logs": [r"\.eval$"]}
    yield {"test": [r"(^|/)task\.toml$", r"(^|/)instruction\.md$"]}
    for forms in (_IN_FOLDER, _IN_FILE_NAME):
        yield {
            split: [form.format(word, _SEP) for word in words for form in forms]
            for split, words in _KEYWORDS.items()
        }


def _commonest_format(paths: list[str]) -> str | None:
    counts = Counter(
        (suffix, is_metadata_table(path))
        for path in paths
        for suffix in suffixes(path)
        if suffix in FORMATS
    )

    def rank(key: tuple[str, bool]) -> tuple[object, ...]:
        suffix, metadata = key
        return not metadata, counts[key], *(suffix == other for other in _TIE_BREAK), suffix

    return FORMATS[max(counts, key=rank)[0]] if counts else None
