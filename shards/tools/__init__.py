"""Looking at finished releases: verifying one, comparing two,
and the files that `publish` adds."""
