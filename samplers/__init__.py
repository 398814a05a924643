"""Which rows form which step. A sampler turns index columns, a seed and an epoch into a plan of global steps,
with NumPy alone and no I/O."""
