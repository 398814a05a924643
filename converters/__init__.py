"""Sources in, a release out. Each source format is one file in `sources/`, behind the interface in `source.py`;
the other files are the steps of a conversion, which `convert.py` runs."""
