"""Drains that others started: who did and why, and Guard."""
