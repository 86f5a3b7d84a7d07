"""What a loader tells its user: bad records, counts, origins and warnings."""
