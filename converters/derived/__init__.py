"""Releases made from releases: subsets, splits, merges, removals and copies.
Each can be resumed, and none writes to its parent."""
