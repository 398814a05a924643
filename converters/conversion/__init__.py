"""The steps of a conversion. `job.py` lists the source and lays out the shards in the main process,
and a worker runs `shard_task.py` for each shard."""
