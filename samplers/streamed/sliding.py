"""A sliding window over a line of any length, of which any stretch can be made by itself."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from shardfeed.samplers.randomness import Integers, stable_order


def slid(length: int, reach: int, phases: Callable[[Integers], NDArray[np.float64]], start: int, stop: int) -> Integers:
    """The places in the line of the items that leave the window from turn `start` to turn `stop`.

    Each item moves forwards or back by up to half of `reach`, as its phase says, and is mirrored at the line's ends.
    None overtakes one that is over `reach` away, so the items near the stretch decide it.
    """
    reach = min(reach, 2 * (length - 1))
    first = max(start - reach - 2, 0)
    places = np.arange(first, min(stop + reach + 2, length))
    times = np.abs(places + ((phases(places) - 0.5) * reach).astype(np.int64))
    times = np.minimum(times, 2 * (length - 1) - times)
    return first + stable_order(times - times.min())[start - first : stop - first]
