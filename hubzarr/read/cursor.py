"""Where an iteration stands, so that it can be saved and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hubzarr.errors import UsageError

_STATE_VERSION = 1


@dataclass(slots=True)
class Progress:
    """How far one iteration has come."""

    position: int = 0  # items handed out


class Cursor:
    """A dataset's epoch, and the progress of its latest iteration."""

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self.listeners: list[Callable[[int], object]] = []
        self.resuming = False
        self._progress = Progress()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "listeners": []}

    def copy(self) -> "Cursor":
        """A cursor of its own, which resumes where this one would."""
        other = Cursor(self.epoch)
        if self.resuming:
            other.resuming, other._progress = True, Progress(self._progress.position)
        return other

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self._progress, self.resuming = epoch, Progress(), False
        for listener in self.listeners:
            listener(epoch)

    def begin(self) -> Progress:
        """Start an iteration: at the top, unless a state has just been loaded."""
        self._progress = Progress(self._progress.position if self.resuming else 0)
        self.resuming = False
        return self._progress

    def state(self, fingerprint: str) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "dataset": fingerprint,
            "epoch": self.epoch,
            "position": self._progress.position,
        }

    def restore(self, state: Mapping[str, Any], fingerprint: str) -> None:
        if not _is_state(state):
            raise UsageError("This is not a state that state_dict() returned.")
        if state.get("dataset") != fingerprint:
            raise UsageError(
                "The state was saved from other rows or another order. Resume with the same "
                "revision, transforms, seed, columns, max_memory, ranks and workers."
            )
        self.set_epoch(state["epoch"])
        self._progress, self.resuming = Progress(state["position"]), True


def _is_state(state: object) -> bool:
    if not isinstance(state, Mapping) or state.get("version") != _STATE_VERSION:
        return False
    return all(type(state.get(key)) is int and state[key] >= 0 for key in ("epoch", "position"))
