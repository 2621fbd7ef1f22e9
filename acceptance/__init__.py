"""drainlog on real nodes, judged by what its clients see. `python -m acceptance` runs the tests."""
