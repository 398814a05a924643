"""LMDB: opening a database safely, and its layouts,
in which a sample is either one key or several."""
