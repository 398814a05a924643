"""Work on single pictures: the five geometric moves, decoding put off until it is needed, and loops in C.
Runs in the workers."""
