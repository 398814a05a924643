"""Steps that the user chooses: lists of rows, a function of the epoch, or one of torch's batch samplers.
`iterables.py` makes the last a function of the seed and the epoch."""
