import numpy as np
from numpy.typing import NDArray

def scale_and_shift(source: NDArray[np.uint8], target: NDArray[np.float32], constants: NDArray[np.float32], /) -> None:
    """target = source * constants[0] + constants[1], over the last axis. All three must be contiguous."""
