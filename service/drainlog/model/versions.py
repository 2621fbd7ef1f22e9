"""The version of the rules. Every leader records it, and replay decides again only what this version decided."""

# Raise it, once for each release, if the same state can give another decision or other evidence.
RULES_VERSION = 3
