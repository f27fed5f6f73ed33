"""A process may have only so many files and sockets open, and many must stay the user's."""

import sys


def share_of_open_files(fraction: float, most: int) -> int:
    if sys.platform == "win32":
        return most
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(most, max(int(allowed * fraction), 8)) if allowed > 0 else most
