"""Two loops over pixels that are written in C, each beside a slower twin that gives the same bits.
The C is optional: an install without a compiler or AVX2 uses the twins."""
