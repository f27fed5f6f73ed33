"""``upload``, ``pack``, ``index`` and ``remove``."""

import os
from collections.abc import Mapping
from typing import Any

from hubzarr.card.about import parse_about
from hubzarr.errors import UsageError
from hubzarr.indexing.choices import parse_mode
from hubzarr.storage.folder.repo import FolderRepo
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Target
from hubzarr.storage.targets import folder_target, hub_target, open_repo
from hubzarr.stores.inputs import Sources
from hubzarr.write.options import MAX_FILES, SHARD_SIZE, Options
from hubzarr.write.pipeline import transfer
from hubzarr.write.plan import Plan
from hubzarr.write.reindexing import IndexReport, reindex
from hubzarr.write.removing import remove_store


def upload(
    source: Sources,
    repo_id: str,
    *,
    name: str | None = None,
    split: str | None = None,
    config: str | None = None,
    row_dim: str | int | None = None,
    join: str | None = None,
    splits: str | Mapping[str, slice | str] | None = None,
    append: bool = False,
    update: bool = False,
    overwrite: bool = False,
    force: bool = False,
    shard_size: int | str = SHARD_SIZE,
    max_files: int = MAX_FILES,
    chunks: str | Mapping[Any, int] | None = None,
    keep_codecs: bool = False,
    preview: bool | None = None,
    stats: bool | None = None,
    license: str | None = None,
    title: str | None = None,
    description: str | None = None,
    citation: str | None = None,
    follow_references: bool = False,
    dry_run: bool = False,
    private: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    token: Token = None,
    scratch_dir: Target | None = None,
    scheduler: str | None = None,
    client: Any = None,
) -> Plan:
    """Upload Zarr stores to a dataset repo as sharded, consolidated v3, with an index and a card.

    Repeating a finished upload sends nothing, and repeating an interrupted one resumes it.

    Args:
        source: A folder, zip, reference file, glob or URL; NetCDF, HDF5 or .h5ad; a zarr
            Group, Array or Store; an xarray Dataset or DataTree; an AnnData; or a list of these.
        repo_id: ``"org/repo"``, or ``"hf://buckets/org/name/prefix"``. It is created if need be.
        name: The store's name; by default, the source's base name.
        split: The split to put it in; by default, ``"train"``.
        config: The config to put it in; by default, ``"default"``.
        row_dim: The dimension, by name or number, whose steps are the rows.
        join: How stores that differ are read together: ``"exact"``, ``"inner"``, ``"outer"`` or
            ``"position"``. By default, as the split has it, else ``"exact"``.
        splits: Ranges of the row coordinate, such as ``{"train": slice("1979", "2018"), "test":
            slice("2019", None)}``. They are kept, and divide later rows too.
        append: Extend the split's store along its rows.
        update: Make the split agree with the source by its row coordinate, and keep its other rows.
        overwrite: Replace the whole store that has the same name, with a warning if rows are lost.
        force: Append even what has been appended before.
        shard_size: About how many stored bytes a shard holds. Unless it is given, a store that
            ``append`` or ``update`` creates gets 15 MB, which is cheap to grow.
        max_files: The most files that the whole repo may hold. Unless it is given, a dataset in
            a bucket may have a million.
        chunks: New chunk lengths by dimension, such as ``{"time": 1}``.
        keep_codecs: Copy chunks in codecs outside the standard, such as JPEG, as they are.
        preview: Whether to write the viewer's tables; by default, as last time, else yes.
        stats: Whether to compute statistics; by default, in a new repo and in one that has them.
        license: The card's licence, by one of the Hub's ids.
        title: The card's title. This and the next two may be ``"@FILE"``.
        description: The card's description, in Markdown.
        citation: How to cite the data. All four are kept, and default to the stores' attributes.
        follow_references: Let references and HDF5 links lead outside their own folder.
        dry_run: Only make the plan.
        private: Create the repo as a private one.
        revision: The branch to write to, which is created if need be.
        create_pr: Open a pull request instead.
        token: A token with write access; by default, this machine's.
        scratch_dir: Where shards lie between packing and sending.
        scheduler: The address of a Dask scheduler whose workers pack and send the shards.
        client: A ``distributed.Client``, instead of ``scheduler``.

    Returns:
        The plan, with what was really sent and committed.
    """
    from huggingface_hub.utils import disable_progress_bars

    options = Options.parse(locals())
    repo = hub_target(
        repo_id,
        revision,
        token,
        create=True,
        private=private,
        create_pr=create_pr,
        scratch=None if scratch_dir is None else os.path.abspath(os.path.expanduser(scratch_dir)),
    )
    with disable_progress_bars():
        return transfer(source, repo, options)


def pack(
    source: Sources,
    directory: Target,
    *,
    name: str | None = None,
    split: str | None = None,
    config: str | None = None,
    row_dim: str | int | None = None,
    join: str | None = None,
    splits: str | Mapping[str, slice | str] | None = None,
    append: bool = False,
    update: bool = False,
    overwrite: bool = False,
    force: bool = False,
    shard_size: int | str = SHARD_SIZE,
    max_files: int = MAX_FILES,
    chunks: str | Mapping[Any, int] | None = None,
    keep_codecs: bool = False,
    preview: bool | None = None,
    stats: bool | None = None,
    license: str | None = None,
    title: str | None = None,
    description: str | None = None,
    citation: str | None = None,
    follow_references: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    client: Any = None,
) -> Plan:
    """Write the same tree as :func:`upload` into a folder. The options are those of ``upload``."""
    options = Options.parse(locals())
    return transfer(source, FolderRepo(folder_target(directory)), options)


def index(
    target: Target = ".",
    *,
    check: bool = False,
    output: Target | None = None,
    sort: bool = False,
    join: str | None = None,
    preview: bool | None = None,
    stats: bool | None = None,
    license: str | None = None,
    title: str | None = None,
    description: str | None = None,
    citation: str | None = None,
    create_pr: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> IndexReport:
    """Index the Zarr stores in a folder or a repo, and write its card and preview. No data moves.

    Args:
        target: A folder, or ``"org/repo"``.
        check: Write nothing, and raise if the index is out of date.
        output: Write only the index, to this file, for ``load(..., index=output)``.
        sort: Put the stores of each split in the order of their row coordinate.
        join: How the stores of each split are joined, as in :func:`upload`; by default, as before.
        preview: Whether to write the viewer's tables; by default, as last time, else yes.
        stats: Compute the statistics that are lacking, which reads those stores; False deletes all.
        license: For the card, as in :func:`upload`; so are ``title``, ``description`` and
            ``citation``.
        create_pr: Open a pull request instead of committing.
        revision: The branch to index.
        token: A token; by default, this machine's.
    """
    if sum((check, output is not None, create_pr)) > 1:
        raise UsageError("--check, --output and --create-pr exclude each other. Choose one.")
    if stats and output is not None:
        raise UsageError(
            "Statistics lie in the repo, and --output writes nothing there. Pass only one."
        )
    about = parse_about(locals())
    if about and (check or output is not None):
        raise UsageError(f"--check and --output write no card, so leave out --{min(about)}.")
    return reindex(
        open_repo(target, revision, token, create_pr),
        check,
        output,
        preview,
        about,
        parse_mode(join),
        sort,
        stats,
    )


def remove(
    target: Target,
    name: str,
    *,
    config: str | None = None,
    split: str | None = None,
    create_pr: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> str | None:
    """Delete the store of this name from a folder or a repo, and update the index.

    Other files in its folder stay. ``config`` and ``split`` tell stores of one name apart.
    Returns the URL of the pull request, if one was opened.
    """
    repo = open_repo(target, revision, token, create_pr)
    remove_store(repo, name, config, split)
    return repo.url if create_pr else None
