"""Arrow files with random access and checksums: copies of rows, and shards of the store."""
