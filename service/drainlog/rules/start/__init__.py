"""What stops a drain from starting: the node, its pods, budgets and circuit breakers."""
