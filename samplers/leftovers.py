"""Choosing the samples or identities that an epoch skips because they do not fill a last step."""

import numpy as np
from numpy.typing import NDArray

from .randomness import derive, permutation


def taking_part(count: int, wanted: int, seed: int, epoch: int) -> NDArray[np.bool_]:
    """Mark `wanted` of `count` items. The others take turns in a fixed random order, so nobody is always left out."""
    taking = np.ones(count, bool)
    if surplus := count - wanted:
        turn = (epoch * surplus % count + np.arange(surplus)) % count
        taking[permutation(derive(seed, "turns"), count)[turn]] = False
    return taking
