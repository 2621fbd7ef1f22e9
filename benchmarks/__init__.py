"""Seeded benchmarks. Each module that has a `main` is one, and runs alone as `python -m benchmarks.NAME`."""
