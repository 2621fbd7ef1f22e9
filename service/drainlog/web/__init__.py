"""The HTTP front. It only reads."""
