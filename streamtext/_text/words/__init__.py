"""Word tokenizers, and the tables that count and look up their tokens."""
