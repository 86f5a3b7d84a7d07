"""The functions that start a pipe. Each is lazy: rows are read when the pipe is iterated."""
