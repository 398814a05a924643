"""Seeding Python's, NumPy's and torch's global generators, for users' code that draws from them."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed >> 32)
    if torch := sys.modules.get("torch"):  # not worth seconds of start-up where the user's code does not use it
        torch.default_generator.manual_seed(seed)


@contextmanager
def globals_restored() -> Iterator[None]:
    """In the trainer's process, the generators are the trainer's."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
