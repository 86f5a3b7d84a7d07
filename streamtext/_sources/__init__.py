"""Sources list runs and read blocks. Each format is one module."""
