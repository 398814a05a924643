"""Other people's WebDataset shards: finding the members of plain, compressed and piped tars,
and grouping them into samples."""
