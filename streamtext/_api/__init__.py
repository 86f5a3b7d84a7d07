"""The public names: signatures and docstrings, with little logic."""
