"""Tells people outside the cluster what the committed log says, from a process of its own."""
