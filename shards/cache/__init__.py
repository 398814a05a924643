"""The block cache: a bounded folder that ranks and jobs share, and the process that fills it ahead of a plan.
It only ever speeds things up: whatever is absent from it, or wrong in it, is read from the store."""
