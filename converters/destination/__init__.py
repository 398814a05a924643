"""Writing a release safely: the check before any write, claiming and resuming, and replacing an old release.
`driver.py` puts these in order for every command."""
