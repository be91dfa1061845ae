"""One module per format, over `shards`, which divides the rows, and `commit`, which makes the result appear whole."""
