"""Postgres: the log, the tables projected from it, leadership and checkpoints."""
