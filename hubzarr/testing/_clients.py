"""Pointing `huggingface_hub` and `datasets` at a hub. Both read the environment only once."""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from urllib.request import getproxies

_DATASETS_CONFIG = "datasets.config"


def environment(endpoint: str, token: str, home: Path, *, xet: bool) -> dict[str, str]:
    """Return the variables that send a new process to the hub, whatever else it inherits."""
    inherited = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    no_proxy = "*" if inherited == "*" else f"127.0.0.1,localhost,{inherited}".rstrip(",")
    return {
        "HF_ENDPOINT": endpoint,
        "HF_TOKEN": token,
        "HF_HOME": str(home),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_ASSETS_CACHE": str(home / "assets"),
        "HF_XET_CACHE": str(home / "xet"),
        "HF_DATASETS_CACHE": str(home / "datasets"),
        "HF_HUB_DISABLE_XET": "0" if xet else "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_DATASETS_OFFLINE": "0",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_XET_TELEMETRY_ENABLED": "0",
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }


@contextmanager
def redirected(environ: Mapping[str, str]) -> Iterator[None]:
    """Apply the result of `environment` to this process."""
    with ExitStack() as undo:
        # In this order, the libraries see the user's own environment when they are first
        # imported, and it is back in place before their settings are restored.
        _redirect_huggingface_hub(undo, environ)
        _redirect_datasets(undo, environ)
        for name, value in environ.items():
            undo.callback(_set_variable, name, os.environ.get(name))
            os.environ[name] = value
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _patch(undo: ExitStack, target: object, values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if hasattr(target, name):
            undo.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)


def _redirect_huggingface_hub(undo: ExitStack, environ: Mapping[str, str]) -> None:
    from huggingface_hub import HfFileSystem, close_session, constants, hf_api, hffs

    endpoint = environ["HF_ENDPOINT"]
    paths = ("HF_HOME", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE")
    switches = [name for name in environ if name.startswith(("HF_HUB_DISABLE", "HF_HUB_OFFLINE"))]
    settings = {
        "ENDPOINT": endpoint,
        "DATASETS_SERVER_ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_URL_HOSTS": constants.HF_URL_HOSTS | {"127.0.0.1"},
        "HF_STORED_TOKENS_PATH": os.path.join(environ["HF_HOME"], "stored_tokens"),
        "HUGGINGFACE_HUB_CACHE": environ["HF_HUB_CACHE"],
        **{name: environ[name] for name in paths},
        **{name: environ[name] == "1" for name in switches},
    }
    _patch(undo, constants, settings)
    # These were built at import, with the endpoint of that moment.
    for client in (hf_api.api, hffs, hffs._api):
        _patch(undo, client, {"endpoint": endpoint})
    _patch(undo, hffs, {"dircache": {}, "_repo_and_revision_exists_cache": {}})
    _patch(undo, HfFileSystem, {"_cache": {}})
    if getproxies().keys() - {"no"}:
        # The shared session read the proxy settings when it was made.
        close_session()
        undo.callback(close_session)


def _redirect_datasets(undo: ExitStack, environ: Mapping[str, str]) -> None:
    endpoint, cache = environ["HF_ENDPOINT"], Path(environ["HF_DATASETS_CACHE"])
    settings = {
        "HF_ENDPOINT": endpoint,
        "HUB_DATASETS_URL": endpoint + "/datasets/{repo_id}/resolve/{revision}/{path}",
        "HF_CACHE_HOME": environ["HF_HOME"],
        "HF_MODULES_CACHE": Path(environ["HF_HOME"], "modules"),
        "HF_DATASETS_CACHE": cache,
        "DOWNLOADED_DATASETS_PATH": cache / "downloads",
        "EXTRACTED_DATASETS_PATH": cache / "downloads" / "extracted",
        "HF_HUB_OFFLINE": False,
        "HF_DATASETS_OFFLINE": False,
        # Each of these makes `load_dataset` contact another host.
        "HF_UPDATE_DOWNLOAD_COUNTS": False,
        "USE_PARQUET_EXPORT": False,
    }
    if config := sys.modules.get(_DATASETS_CONFIG):
        _patch(undo, config, settings)
        return

    # `datasets` is too slow to import on the off chance, so wait for someone else to.
    def restore() -> None:
        sys.meta_path.remove(watcher)
        if (config := sys.modules.get(_DATASETS_CONFIG)) and config.__spec__:
            # It was imported under our environment: run it afresh to learn the user's settings.
            fresh = importlib.util.module_from_spec(config.__spec__)
            SourceFileLoader(_DATASETS_CONFIG, str(config.__file__)).exec_module(fresh)
            vars(config).update({k: v for k, v in vars(fresh).items() if k in settings})

    watcher = _ImportWatcher(_DATASETS_CONFIG, lambda config: vars(config).update(settings))
    sys.meta_path.insert(0, watcher)
    undo.callback(restore)


class _ImportWatcher:
    """A `sys.meta_path` finder that calls back once one module has been imported."""

    def __init__(self, name: str, on_import: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._on_import = on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec is None or spec.origin is None:
            return None
        on_import = self._on_import

        class Loader(SourceFileLoader):
            """Calls back once the module has run."""

            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                on_import(module)

        spec.loader = Loader(name, spec.origin)
        return spec
