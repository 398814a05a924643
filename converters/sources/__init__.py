"""The source formats, one a file.
`detect.py` tells which one a path holds."""
