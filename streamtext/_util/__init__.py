"""Small tools that know nothing of pipes."""
