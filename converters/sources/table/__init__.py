"""Tables: CSV, TSV, lists, JSON Lines and Parquet with paths of images, and Parquet with the images inside.
Reading them, and giving their columns types."""
