"""A plan in, tensors out: `Dataset` and `Loader`, the stages, the worker processes and the GPU prefetcher.
Whatever runs in a worker imports neither torch nor pyarrow."""
