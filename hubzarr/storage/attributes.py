"""The rules in ``.gitattributes`` that keep shards out of git."""

from collections.abc import Sequence

ATTRIBUTES_FILE = ".gitattributes"
SHARD_RULE = "**/c/** filter=lfs diff=lfs merge=lfs -text"
_OTHER_RULES = {
    ".zip": "*.zip filter=lfs diff=lfs merge=lfs -text",
    ".parquet": "*.parquet filter=lfs diff=lfs merge=lfs -text",
}
_METADATA_RULE = "zarr.json -filter -diff -merge text"


def with_rules(attributes: bytes, paths: Sequence[str]) -> bytes | None:
    """``attributes`` and the rules for these files that it lacks; None if it lacks none."""
    rules = [SHARD_RULE]
    rules += [rule for end, rule in _OTHER_RULES.items() if any(p.endswith(end) for p in paths)]
    if any(path.endswith("zarr.json") and "/c/" in f"/{path}" for path in paths):
        rules.append(_METADATA_RULE)  # for a group or an array that is itself called "c"
    present = {b" ".join(line.split()) for line in attributes.splitlines()}
    missing = "".join(f"{rule}\n" for rule in rules if rule.encode() not in present)
    if not missing:
        return None
    separator = b"\n" if attributes and not attributes.endswith(b"\n") else b""
    return attributes + separator + missing.encode()
