"""The search for a cheaper cluster. It is pure, and works on a snapshot, so that it can run off the loop."""
