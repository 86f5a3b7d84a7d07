"""The rules by which a lane mixes its sources."""
