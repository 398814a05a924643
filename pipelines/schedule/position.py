"""Where a loader is, and where its next pass will start."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Pass:
    """One `for batch in loader`. It starts at step `start` of an epoch that has `steps`."""

    epoch: int
    start: int
    steps: int


class Position:
    """A pass that delivers more than one batch uses up its epoch, even if it is left early. A peek at one does not."""

    def __init__(self) -> None:
        self.epoch = self.step = 0  # after the last delivered batch
        self.next_start = 0, 0  # the epoch and step at which the next pass starts
        self.peeks = 0  # how many passes have started there
        self.current: Pass | None = None

    @property
    def in_mid_pass(self) -> bool:
        return self.current is not None and self.step < self.current.steps

    def begin(self, steps: int) -> Pass:
        self.epoch, self.step = self.next_start
        self.peeks += 1
        self.current = Pass(self.epoch, self.step, steps)
        return self.current

    def advance(self, current: Pass) -> None:
        """Count a delivered batch."""
        self.step += 1
        if self.step > current.start + 1 or self.step == current.steps:
            self.next_start, self.peeks = (current.epoch + 1, 0), 0

    def fail(self, current: Pass) -> None:
        """The next pass starts where this one did, so that trying again does not skip what failed."""
        self.next_start, self.peeks = (current.epoch, current.start), 0

    def move(self, epoch: int, step: int) -> None:
        self.epoch, self.step = self.next_start = epoch, step
        self.peeks, self.current = 0, None

    def stay_for(self, epoch: int) -> bool:
        """Make the next pass that epoch's, if that needs no `move`, which would end a pass or lose a restored step."""
        if epoch != self.epoch or (self.next_start[0] != epoch and not self.in_mid_pass):
            return False
        self.next_start, self.peeks = self.next_start if self.next_start[0] == epoch else (epoch, 0), 0
        return True
