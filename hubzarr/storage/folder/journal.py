"""Change many files of a folder so that a later run can finish what a killed one began.

An append overwrites the only copy of a store's tail. So all new contents are first gathered in
a journal, which may fail freely; what is left after that is renames and deletions.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hubzarr._common.paths import is_safe
from hubzarr.errors import DataError
from hubzarr.storage.changes import Change, Delete, Put
from hubzarr.storage.hashes import changed

FOLDER = "._hubzarr-journal"  # listings pass over such names
_STEPS = "steps.json"


def write(root: Path, changes: Sequence[Change]) -> None:
    journal = root / FOLDER
    journal.mkdir(parents=True)
    for number, change in enumerate(changes):
        if isinstance(change, Delete):
            continue
        if change.delivered is not None:
            os.replace(change.delivered, journal / str(number))
        elif change.data is not None:
            (journal / str(number)).write_bytes(change.data)
        else:
            raise changed(str(root / change.path), "has changed")
    partial = journal / "partial"
    partial.write_text(json.dumps([[change.path, isinstance(change, Put)] for change in changes]))
    partial.replace(journal / _STEPS)


def replay(root: Path) -> None:
    """Carry out a complete journal, discard an incomplete one, and leave none."""
    journal = root / FOLDER
    if (journal / _STEPS).exists():
        steps = _read_steps(journal)
        # A file that has left the journal shows that every step up to it is done.
        moved = (n for n, (_, put) in enumerate(steps) if put and not (journal / str(n)).exists())
        for number in range(max(moved, default=-1) + 1, len(steps)):
            path, put = steps[number]
            if put:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                os.replace(journal / str(number), root / path)
            else:
                _delete(root, path)
        (journal / _STEPS).unlink()
    if journal.exists():
        shutil.rmtree(journal)


def _read_steps(journal: Path) -> list[tuple[str, bool]]:
    with contextlib.suppress(ValueError, TypeError):
        steps = [(str(path), bool(put)) for path, put in json.loads((journal / _STEPS).read_text())]
        if all(is_safe(path) for path, _ in steps):
            return steps
    raise DataError(
        f"{journal} is damaged, and may hold the only copy of some shards. Move it out of the "
        "folder, then run `hubzarr verify`."
    )


def _delete(root: Path, path: str) -> None:
    (root / path).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # it stops at the first folder that is not empty
        for folder in Path(path).parents[:-1]:
            (root / folder).rmdir()
