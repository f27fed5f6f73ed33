"""Where an iteration stands, so that it can be saved and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hubzarr.errors import UsageError

_STATE_VERSION = 1


@dataclass(slots=True)
class Progress:
    position: int = 0  # items handed out


class Cursor:
    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self.listeners: list[Callable[[int], object]] = []
        self._progress, self._resuming = Progress(), False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "listeners": []}

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self._progress, self._resuming = epoch, Progress(), False
        for listener in self.listeners:
            listener(epoch)

    def begin(self) -> Progress:
        """Start an iteration: at the top, unless a state has just been loaded."""
        self._progress = Progress(self._progress.position if self._resuming else 0)
        self._resuming = False
        return self._progress

    def state(self, fingerprint: str) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "dataset": fingerprint,
            "epoch": self.epoch,
            "position": self._progress.position,
        }

    def restore(self, state: Mapping[str, Any], fingerprint: str) -> None:
        counts = (
            [state.get(key) for key in ("epoch", "position")]
            if isinstance(state, Mapping)
            else [None]
        )
        if (
            any(type(count) is not int or count < 0 for count in counts)
            or state.get("version") != _STATE_VERSION
        ):
            raise UsageError("This is not a state that state_dict() returned.")
        if state.get("dataset") != fingerprint:
            raise UsageError(
                "The state was saved from other rows or another order. Resume with the same "
                "revision, transforms, seed, columns, max_memory, ranks and workers."
            )
        self.set_epoch(state["epoch"])
        self._progress, self._resuming = Progress(state["position"]), True
