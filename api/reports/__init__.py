"""What the commands show of a release: its summary, a picture of a batch, the report page and its speed.
The commands import these only when they run."""
