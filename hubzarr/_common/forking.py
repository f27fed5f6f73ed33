"""State that a forked child must not inherit."""

import os
import weakref

_forkable: "weakref.WeakSet[Forkable]" = weakref.WeakSet()


class Forkable:
    """State that holds threads, locks or sockets, and so starts afresh in a forked child."""

    def __init__(self) -> None:
        self.reset()
        _forkable.add(self)

    def reset(self) -> None:
        raise NotImplementedError


def _reset_all() -> None:
    for state in list(_forkable):
        state.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
