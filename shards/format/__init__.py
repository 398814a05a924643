"""The stored format, as docs/format.md defines it: tar shards, index, manifest and release id.
`writer.py` writes a shard, and `seal.py` turns written shards into a release."""
