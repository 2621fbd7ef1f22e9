"""The mutating webhook that gives a successor a preference for its planned node."""
