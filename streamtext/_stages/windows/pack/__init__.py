"""`pack`: documents in rows of equal length.

`fitting` decides from the lengths alone where each piece of each document goes, and `tensors`
copies the tokens, once, when their batch is due.
"""
