"""What users store, and its upgrades. Only this package names a release."""
