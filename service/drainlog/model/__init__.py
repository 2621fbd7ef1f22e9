"""Immutable values: facts, policy, events and units."""
