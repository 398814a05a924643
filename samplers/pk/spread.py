"""Placing tuples in steps so that no step holds an identity twice."""

import numpy as np

from shardfeed.samplers.randomness import Integers, bits, derive, order_by, permutation, stable_order


def most_steps(tuples: Integers, width: int) -> int:
    """How many steps of `width` different identities can be filled, if identity i has `tuples[i]` tuples to give."""
    low, high = 0, int(tuples.sum()) // width
    while low < high:
        steps = (low + high + 1) // 2
        if np.minimum(tuples, steps).sum() >= steps * width:
            low = steps
        else:
            high = steps - 1
    return low


def spread(identities: Integers, steps: int, width: int, key: int) -> Integers:
    """A random grid `[steps, width]` of indices into `identities`, in which no value may occur more than `steps` times.

    The tuples are lined up identity by identity and cut into `width` columns, and each column deals its tuples to
    the steps at random. Only an identity that continues from one column into the next could then meet itself, so
    its second part is dealt among the steps that its first part left free.
    """
    rank = permutation(derive(key, "identities"), int(identities.max()) + 1)[identities]
    line = stable_order(rank).reshape(width, steps)
    owners = identities[line]
    dealt = order_by(bits(derive(key, "steps"), np.arange(width * steps).reshape(width, steps)))
    for column in np.flatnonzero(owners[1:, 0] == owners[:-1, -1]) + 1:
        shared = owners[column, 0]
        taken = np.zeros(steps, bool)
        taken[dealt[column - 1, owners[column - 1] == shared]] = True
        free = np.flatnonzero(~taken[dealt[column]])[: np.count_nonzero(owners[column] == shared)]
        rest = np.delete(dealt[column], free)
        dealt[column] = np.concatenate([dealt[column, free], rest[permutation(derive(key, int(column)), len(rest))]])
    grid = np.empty((steps, width), np.int64)
    grid[dealt, np.arange(width)[:, None]] = line
    seats = order_by(bits(derive(key, "seats"), np.arange(steps * width).reshape(steps, width)))
    return np.take_along_axis(grid, seats, axis=1)
