"""What stages are made of: how one is called, its random draws, and moving all of a sample's fields alike.
Runs in the workers."""
