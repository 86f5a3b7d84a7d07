"""Tools that know nothing of pipes."""
