"""Copying tensors to a CUDA device without holding up the trainer. Nothing here knows of batches."""
