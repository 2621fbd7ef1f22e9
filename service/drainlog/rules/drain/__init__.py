"""drainlog's own drains: the phase table, deadlines, cancellation, marks and termination."""
