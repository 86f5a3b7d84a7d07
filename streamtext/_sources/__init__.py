"""Sources list runs and read blocks."""
