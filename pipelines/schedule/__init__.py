"""Which step comes next, and who makes it: plans become tasks, and the workers' answers come back in order.
Runs in the trainer's process."""
