"""A worker process: it reads a task's members, runs the stages, and collates the batch into shared memory.
With `workers=0`, `runner.py` does the same in the trainer's process."""
