"""The fold: what the log says the cluster and its drains look like. Nothing here decides."""
