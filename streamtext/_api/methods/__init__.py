"""The stages' methods, which `DataPipe` inherits."""
