"""The programs that release 0.1.0 had people copy. They must keep working, so never change them."""
