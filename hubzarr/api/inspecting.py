"""``info``, ``verify`` and ``view``."""

import os
import tempfile
import webbrowser
from pathlib import Path
from typing import Any

from hubzarr.errors import UsageError
from hubzarr.indexing import catalog
from hubzarr.storage import disk_cache, scratch
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Target
from hubzarr.storage.targets import open_repo
from hubzarr.stores.inputs import Sources
from hubzarr.write.verifying import VerifyReport, verify_repo


def info(target: Target, *, revision: str | None = None, token: Token = None) -> dict[str, Any]:
    """The configs, splits, columns, statistics and stores of a dataset, as JSON values."""
    from hubzarr.card.info import dataset_info  # slow to import

    return dataset_info(*catalog.open_index(open_repo(target, revision, token)))


def verify(
    target: Target,
    source: Sources | None = None,
    *,
    follow_references: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> VerifyReport:
    """Check each file against the index by size and hash, without downloading it.

    With ``source``, also download the stores of that name and compare every value.
    Raises ``HubzarrError`` with the files that are wrong, or with the first value that differs.
    """
    return verify_repo(open_repo(target, revision, token), source, token, follow_references)


def view(
    target: Target,
    output: Target | None = None,
    *,
    revision: str | None = None,
    token: Token = None,
) -> Path:
    """Show a store, a folder or a repo as one self-contained HTML page, and return its path.

    The page is saved as ``output``; without that, it is opened in the browser.
    """
    from hubzarr.card.overview import Overview  # these two are slow to import
    from hubzarr.card.page import render_page

    snapshot, index = catalog.open_index(open_repo(target, revision, token))
    overview = Overview.for_reader(snapshot, index)
    name = overview.repo_id or os.path.basename(os.path.abspath(snapshot.repo.label))
    page = render_page(overview, name, snapshot.tree.get("README.md"))
    with scratch.writing(os.fspath(output or scratch.temporary_folder())):
        path = Path(output or os.path.join(tempfile.mkdtemp(prefix="hubzarr-"), "view.html"))
        path.write_text(page, encoding="utf-8")
    if output is None:
        webbrowser.open(path.absolute().as_uri())
    return path


def cache(folder: str | None, clear: bool) -> tuple[Path, int, int]:
    """A disk cache's folder, and the files and bytes that it held. For the command line."""
    place = disk_cache.default_folder() if folder is None else Path(folder).expanduser()
    if folder is not None and not place.is_dir():
        raise UsageError(f"{place} is no folder. Give the one that you pass as cache=.")
    kept = disk_cache.DiskCache(place, 0)
    try:
        usage = kept.usage()
        if clear:
            kept.clear()
    except OSError as error:
        cause = error.strerror or "another process has it locked"
        raise UsageError(f"Cannot use the cache in {place}: {cause}.") from None
    return place, len(usage), sum(file.size for file in usage)
