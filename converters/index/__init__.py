"""`shardfeed index`: an index for tars that stay where they are,
or a release's lost index made again."""
