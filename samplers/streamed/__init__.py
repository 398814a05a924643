"""Plans over a large release that are made stream by stream and stretch by stretch.
Each stretch reads only its own shards' rows of the index."""
