import numpy as np


class Columns:
    """An index made of arrays."""

    name, mixture = "the set", None

    def __init__(self, **columns):
        self.columns = {name: np.asarray(values) for name, values in columns.items()}

    def __len__(self):
        return len(self.columns["label"])

    def __getitem__(self, name):
        return self.columns[name]


def with_sizes(sizes):
    """Identities of these sizes, with their rows mixed."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return Columns(label=labels[np.argsort(np.arange(len(labels)) * 7919 % 104729)])


def stored(sizes, run_length=8, block_rows=40, seed=0):
    """Identities of these sizes as a release stores them: in scattered runs, at 1,000 bytes a sample."""
    runs = [(label, len(run)) for label, size in enumerate(sizes) if size for run in _cut(size, run_length)]
    labels, lengths = np.random.default_rng(seed).permutation(runs).T
    blocks = np.unique((np.cumsum(lengths) - lengths) // block_rows, return_inverse=True)[1]
    run = np.repeat(np.arange(len(runs)), lengths)
    columns = Columns(label=labels[run], run=run, block=blocks[run])
    columns.run_length, columns.block_sizes = run_length, np.bincount(blocks[run]) * 1000
    return columns


def _cut(size, run_length):
    return np.array_split(np.arange(size), -(-size // run_length))
