"""Keeping long runs on local disk, so that `shuffle` can deal their blocks one by one."""
