"""Telling the user how far a conversion has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def phase(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of samples done. A terminal gets a bar, a log a line now and then."""
    if not shown:
        yield lambda count: None
    elif sys.stderr.isatty():
        from rich import console, progress

        columns = [progress.TextColumn(title), progress.BarColumn(), progress.TimeElapsedColumn()]
        if total:
            columns += [progress.MofNCompleteColumn(), progress.TimeRemainingColumn()]
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda count: bar.advance(task, count)
    else:
        done, last = 0, time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, last
            done += count
            if (count and done == total) or time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                print(f"{title}: {done:,} of {total:,} samples", file=sys.stderr, flush=True)

        print(f"{title}...", file=sys.stderr, flush=True)
        yield advance
