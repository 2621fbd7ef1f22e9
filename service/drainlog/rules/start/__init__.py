"""What stops a drain from starting: the node, its pods, its turn in a rollout, and circuit breakers."""
