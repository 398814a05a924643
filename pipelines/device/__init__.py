"""From a worker's arrays to tensors on the trainer's device, with the next batch copied in advance.
Runs in the trainer's process."""
