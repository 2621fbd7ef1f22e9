"""Watches and writes: all that drainlog says to an API server."""
