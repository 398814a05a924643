"""The few loops that are written in C, each beside a slower twin that gives the same bits.
The C is optional: an install without a compiler, libjpeg-turbo's headers or AVX2 uses the twins."""
