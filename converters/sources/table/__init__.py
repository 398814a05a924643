"""Tables of image paths: reading CSV, TSV, JSON Lines and Parquet,
and giving their columns types."""
