"""How many of a pool's nodes may go: the table of `state/limits.py`, and the nodes that count against it."""
