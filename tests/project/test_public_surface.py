"""What programs are written against. It may grow, on purpose, but nothing here may change."""

import inspect
import subprocess
import sys

import click
import pytest

import hubzarr
import hubzarr.testing
from hubzarr.cli import main

ABOUT = "license=None title=None description=None citation=None"
PACKING = (
    "name=None split=None config=None row_dim=None join=None splits=None "
    "append=False update=False overwrite=False force=False "
    "shard_size='256MB' max_files=10000 chunks=None keep_codecs=False preview=None stats=None "
    f"{ABOUT} follow_references=False dry_run=False"
)
CACHE = "cache=False cache_size='50GB'"
FUNCTIONS = {
    "upload": f"source repo_id * {PACKING} private=False revision=None create_pr=False "
    "token=None scratch_dir=None scheduler=None client=None",
    "pack": f"source directory * {PACKING} scheduler=None client=None",
    "index": "target='.' * check=False output=None sort=False join=None preview=None stats=None "
    f"{ABOUT} create_pr=False revision=None token=None",
    "info": "target * revision=None token=None",
    "verify": "target source=None * follow_references=False revision=None token=None",
    "view": "target output=None * revision=None token=None",
    "remove": "target name * config=None split=None create_pr=False revision=None token=None",
    "load": "target config=None * split=None streaming=False columns=None data_files=None "
    "revision=None token=None decode=True sparse=False max_memory='256MB' index=None "
    f"{CACHE} dtype=None",
    "open_zarr": "target config=None * split=None store=None revision=None token=None index=None "
    f"{CACHE}",
    "serve": "target port=0 * revision=None token=None index=None cache=True cache_size='50GB'",
    "open_xarray": "target config=None * split=None revision=None token=None cache=None "
    "cache_size='50GB' options",
}
METHODS = {
    "iter": "batch_size drop_last_batch=False",
    "select_columns": "column_names",
    "take": "n",
    "skip": "n",
    "shard": "num_shards index",
    "shuffle": "seed=None buffer_size=None",
    "set_epoch": "epoch",
    "state_dict": "",
    "load_state_dict": "state_dict",
    "sel": "indexers=None keywords",
    "window": "size=None * stride=1 pad=(0, 0) max_gap=None offsets=None edge='drop'",
    "patches": "size * stride=None level=0 edge='drop' coords=False",
    "crops": "size count * seed level=0 foreground=None",
    "isel": "indexers=None keywords",
    "select": "indices",
    "filter": "function input_columns=None batched=False",
    "train_test_split": "test_size * seed by=None",
    "sample": "count * seed weights=None balance=None",
    "map": "function batched=False remove_columns=None",
    "class_encode_column": "column",
    "statistics": "columns=None * per=None",
    "normalize": "stats",
    "to_xarray": "",
    "to_anndata": "",
    "to_torch": "batch_size=None even='drop'",
    "to_datasets": "",
    "to_arrow": "",
}
ABOUT_FLAGS = "--license --title --description --citation"
PACKING_FLAGS = (
    "--name --split --splits --config --join --row-dim "
    "--append --update --overwrite --force --shard-size --max-files "
    "--chunks --keep-codecs --preview --no-preview --stats --no-stats "
    f"{ABOUT_FLAGS} --follow-references --scheduler --dry-run --json"
)
FLAGS = {
    "upload": f"{PACKING_FLAGS} --private --revision --create-pr --scratch-dir",
    "pack": PACKING_FLAGS,
    "index": "--check --output --sort --join --preview --no-preview --stats --no-stats "
    f"{ABOUT_FLAGS} --revision --create-pr",
    "info": "--revision --json",
    "verify": "--source --follow-references --revision",
    "view": "--output --revision",
    "serve": "--port --revision --index --cache --no-cache --cache-size",
    "remove": "--split --config --revision --create-pr",
    "cache": "--clear",
    "demo": "",
}


def spelled(function):
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(
            name if parameter.default is parameter.empty else f"{name}={parameter.default!r}"
        )
    return " ".join(words).removeprefix("self").strip()


def test_names():
    assert hubzarr.__all__ == sorted(
        [*FUNCTIONS, "Column", "Dataset", "HubzarrError", "HubzarrWarning", "Statistics"]
    )
    assert hubzarr.testing.__all__ == ["Fault", "LocalHub", "Request"]
    assert hubzarr.Column._fields == ("dtype", "shape", "dims", "encoding")
    properties = {"column_names", "epoch", "num_shards", "schema", "static"}
    assert {name for name in dir(hubzarr.Dataset) if name[0] != "_"} == {*METHODS, *properties}


def test_arguments():
    assert {name: spelled(getattr(hubzarr, name)) for name in FUNCTIONS} == FUNCTIONS
    assert {name: spelled(getattr(hubzarr.Dataset, name)) for name in METHODS} == METHODS


def test_flags():
    def flags(command):
        options = [param for param in command.params if isinstance(param, click.Option)]
        assert all(option.help for option in options)
        return " ".join(flag for option in options for flag in option.opts + option.secondary_opts)

    assert {name: flags(command) for name, command in main.commands.items()} == FLAGS


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import hubzarr", "numpy click huggingface_hub"),
        (
            "from hubzarr.cli import main; main(['--help'], standalone_mode=False)",
            "numpy huggingface_hub",
        ),
        (
            "from hubzarr import load",
            "zarr pyarrow jinja2 fsspec xarray click huggingface_hub.hf_api",
        ),
    ],
)
def test_nothing_heavy_is_imported_early(code, unwanted):
    script = f"{code}\nimport sys; sys.exit(' '.join(sys.modules.keys() & {unwanted.split()}) or 0)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
