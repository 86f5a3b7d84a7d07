"""Mosaic's MDS: a folder of shards of samples, which its index.json lists."""
