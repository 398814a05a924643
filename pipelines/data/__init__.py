"""What a loader reads from: a release, a view of some of its rows, or a mix of several.
Runs in the trainer's process."""
