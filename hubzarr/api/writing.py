"""``upload`` and ``pack``."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hubzarr._common.text import parse_size, without_secrets
from hubzarr.errors import HubError, UsageError, needs
from hubzarr.indexing.snapshot import Target
from hubzarr.storage.folder.repo import FolderDestination
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.hub.address import Address, Token, split_url
from hubzarr.stores.inputs import Source, Sources, open_sources
from hubzarr.write.options import Options, parse_chunks, parse_dim
from hubzarr.write.pipeline import transfer
from hubzarr.write.plan import Plan


def upload(
    source: Sources,
    repo_id: str,
    *,
    name: str | None = None,
    split: str | None = None,
    config: str | None = None,
    row_dim: str | int | None = None,
    append: bool = False,
    overwrite: bool = False,
    force: bool = False,
    shard_size: int | str = "256MB",
    max_files: int = 10_000,
    chunks: str | Mapping[Any, int] | None = None,
    preview: bool | None = None,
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
        source: A folder, zip, reference file, glob or URL; a zarr Group, Array or Store; or a
            list of these.
        repo_id: ``"org/repo"``. The repo is created if need be.
        name: The store's name; by default, the source's base name.
        split: The split to put it in; by default, ``"train"``.
        config: The config to put it in; by default, ``"default"``.
        row_dim: The dimension, by name or number, whose steps are the rows.
        append: Extend the split's store along its rows.
        overwrite: Replace other content that has the same name.
        force: Append even what has been appended before.
        shard_size: About how many stored bytes a shard holds.
        max_files: The most files that the whole repo may hold.
        chunks: New chunk lengths by dimension, such as ``{"time": 1}``.
        preview: Whether to write the viewer's tables; by default, as last time, else yes.
        follow_references: Let a reference file point outside its own folder.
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

    from hubzarr.storage.hub.repo import HubDestination

    size, rechunk = parse_size(shard_size, "--shard-size"), parse_chunks(chunks)
    options = Options(
        name, split, config, parse_dim(row_dim), append, overwrite, force, size, max_files, rechunk
    )
    if isinstance(repo_id, str) and repo_id.startswith("hf://"):
        found, in_url, path = split_url(repo_id)
        repo_id, revision = repo_id if path else found, revision or in_url
    destination = HubDestination(
        Address(repo_id, token), revision, private=private, create_pr=create_pr
    )
    if not dry_run:
        destination.require_token()
    sources = open_sources(
        source, token=token, follow_references=follow_references, watch=not dry_run
    )
    scratch = None if scratch_dir is None else os.path.abspath(os.path.expanduser(scratch_dir))
    if scratch is not None:
        _require_outside(sources, Path(scratch))
    with _cluster(scheduler, client) as cluster, disable_progress_bars():
        return transfer(
            sources,
            destination,
            options,
            preview=preview,
            dry_run=dry_run,
            scratch_dir=scratch,
            cluster=cluster,
        )


def pack(
    source: Sources,
    directory: Target,
    *,
    name: str | None = None,
    split: str | None = None,
    config: str | None = None,
    row_dim: str | int | None = None,
    append: bool = False,
    overwrite: bool = False,
    force: bool = False,
    shard_size: int | str = "256MB",
    max_files: int = 10_000,
    chunks: str | Mapping[Any, int] | None = None,
    preview: bool | None = None,
    follow_references: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    client: Any = None,
) -> Plan:
    """Write the same tree as :func:`upload` into a folder. The options are those of ``upload``."""
    size, rechunk = parse_size(shard_size, "--shard-size"), parse_chunks(chunks)
    options = Options(
        name, split, config, parse_dim(row_dim), append, overwrite, force, size, max_files, rechunk
    )
    sources = open_sources(
        source, follow_references=follow_references, watch=not dry_run, skim=True
    )
    destination = FolderDestination(directory, protected=_local_paths(sources))
    _require_outside(sources, destination.root)
    with _cluster(scheduler, client) as cluster:
        return transfer(
            sources, destination, options, preview=preview, dry_run=dry_run, cluster=cluster
        )


def _local_paths(sources: Sequence[Source]) -> list[Path]:
    parts = (part for source in sources for part in source.origin.parts)
    labels = (
        part.tree.label(part.root if isinstance(part.tree, FolderTree) else "") for part in parts
    )
    return [Path(label).resolve() for label in labels if os.path.isabs(label)]


def _require_outside(sources: Sequence[Source], folder: Path) -> None:
    above = {folder.resolve(), *folder.resolve().parents}
    if source := next((path for path in _local_paths(sources) if path in above), None):
        raise UsageError(
            f"{folder} lies inside the source {source}, which is never changed. "
            "Choose another folder."
        )


@contextlib.contextmanager
def _cluster(scheduler: str | None, client: Any) -> Iterator[Any]:
    if scheduler is None:
        yield client
        return
    if client is not None:
        raise UsageError("Give either scheduler or client, not both.")
    with needs("--scheduler", "dask[distributed]"):
        from distributed import Client
    try:
        client = Client(scheduler, set_as_default=False, timeout=15)
    except (OSError, ValueError) as error:
        raise HubError(
            without_secrets(
                f"Cannot reach the Dask scheduler {scheduler} ({error}). Check its address."
            )
        ) from None
    with contextlib.closing(client):
        yield client
