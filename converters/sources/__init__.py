"""The source formats, each a file or a folder, and the helpers that they share.
`detect.py` tells which format a path holds."""
