"""Places that hold files: a folder, a bucket or a web server, behind the one interface `Store`.
`open_store` picks the right one for a path or URL."""
