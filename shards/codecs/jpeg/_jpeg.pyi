from typing import Any

from numpy.typing import NDArray

def decode(
    data: bytes, out: NDArray[Any], height: int, width: int, top: int, left: int, rows: int, columns: int, /
) -> bool: ...
def is_sound(data: bytes, /) -> bool: ...
