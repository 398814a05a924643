"""What every process that shardfeed starts has in common."""

import os
import threading
import time

# One thread a process, since there is a process a core. The two malloc settings keep freed images in the heap:
# otherwise glibc hands them back to the system, and every batch pays for its page faults again.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


def exit_with(parent: int) -> None:
    """End this process soon after `parent` has ended, even if that was killed and this one is busy."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, name="shardfeed-watchdog", daemon=True).start()


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its cgroup's quota."""
    from loky import cpu_count  # slow to import, and workers never need it

    return int(cpu_count())
