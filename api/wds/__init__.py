"""Stages for a plain `wds.DataPipeline`: grouping without an index, our image stages, and the GPU prefetcher.
docs/webdataset.md says which guarantees they lack."""

from .batches import stages
from .delivery import prefetch, same_steps
from .grouping import bucket, dynamic_batch, group_pk

__all__ = ["bucket", "dynamic_batch", "group_pk", "prefetch", "same_steps", "stages"]
