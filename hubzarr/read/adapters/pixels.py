"""Read lazy images for libraries that take only values."""

from typing import Any

import numpy as np

from hubzarr._common.text import format_size
from hubzarr.errors import UsageError
from hubzarr.read.images import LazyImage


def loaded(value: Any, budget: int) -> Any:
    if not isinstance(value, LazyImage):
        return value
    if value.nbytes > budget:
        raise UsageError(
            f"{value!r} takes {format_size(value.nbytes)}, more than max_memory. Tile it with "
            "patches(), or raise max_memory."
        )
    return np.asarray(value)
