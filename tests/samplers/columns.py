import numpy as np


class Columns:
    """An index made of arrays."""

    name = "the set"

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
