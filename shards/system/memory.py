"""Handing freed memory back to the system, which allocators do only reluctantly."""

import ctypes


def release_freed_memory() -> None:
    """After work that has made many large temporaries, in a process that lives on."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)
