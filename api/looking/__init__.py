"""Looking at a release: its summary, a picture of its batches, the report page, and how fast it streams.
The commands import these only when they run."""
