"""A stored release: tar shards, index and manifest, the codecs of its members, and the places it can live.
Imports nothing from the other folders."""
