"""Running a model over a corpus. `job.py` leads, and a window is the unit of all the work."""
