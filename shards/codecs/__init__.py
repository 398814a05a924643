"""Between bytes and arrays: images, NumPy's files, and resizing.
What a field's bytes mean is in `kinds/`."""
