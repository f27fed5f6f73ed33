"""Scratch folders, named so that a later run can clear away those of a killed one."""

import contextlib
import errno
import os
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from hubzarr.errors import HubzarrError

_HOST = re.sub(r"\W", "_", socket.gethostname())


def temporary_folder() -> str:
    """On a full or read-only disk there is none, which must fail only what writes there."""
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        return os.environ.get("TMPDIR", "/tmp")


def new_run() -> str:
    return f"hubzarr-{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def writing(
    folder: str | Path, way_out: str = "or pass another --scratch-dir or a smaller --shard-size"
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise HubzarrError(
                f"The disk that holds {folder} is full ({error.strerror}). Free some space, "
                f"{way_out}. The same command then goes on."
            ) from None
        raise HubzarrError(
            f"Cannot write to {error.filename or folder}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from None


@contextlib.contextmanager
def workbench(root: str, run: str) -> Iterator[Path]:
    """A folder for one job."""
    with writing(root):
        os.makedirs(root, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{run}-", dir=root)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_dead(name: str) -> bool:
    match = re.match(rf"hubzarr-{_HOST}-(\d+)-[0-9a-f]{{8}}-", name)
    if not match or os.name != "posix":
        return False
    try:
        os.kill(int(match[1]), 0)  # signal 0 only asks whether the process exists
    except (OverflowError, PermissionError):
        return False
    except ProcessLookupError:
        return True
    return False


def has_no_other_process(run: str) -> bool:
    """Whether a run is known to be of this very process, or of one that has died."""
    return run.startswith(f"hubzarr-{_HOST}-{os.getpid()}-") or _is_dead(f"{run}-")


def sweep(root: str, run: str) -> None:
    """Remove the folders of this run, and those of runs on this machine that have died."""
    with contextlib.suppress(OSError):
        for name in os.listdir(root):
            if name.startswith(f"{run}-") or _is_dead(name):
                shutil.rmtree(os.path.join(root, name), ignore_errors=True)
