"""Where the job for each shard runs: in this process, in local worker processes, or on a Ray cluster.
All take the same jobs, and give the same bytes."""
