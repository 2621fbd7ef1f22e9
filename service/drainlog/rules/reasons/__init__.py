"""The reasons to drain a node, with one module and one `SPEC` for each."""
