"""The ready-made stages, one kind a file.
A stage is any callable `(batch, random) -> batch`."""
