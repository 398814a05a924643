"""What shardfeed asks of the machine: helper processes, usable cores and temporary folders,
and byte counts as people write them."""
