"""Which rank takes which batch, and what ranks tell each other."""
