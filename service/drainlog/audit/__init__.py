"""Reads the log back: replay, timelines and reports."""
