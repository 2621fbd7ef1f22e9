"""The shell around the engine: clock, loop, workers and health."""
