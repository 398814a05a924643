"""Sources or releases in, a release out. `convert.py` is the way in, `source.py` the interface of a source format,
and `destination/` how every command writes without harming what is there."""
