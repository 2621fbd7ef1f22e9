"""drainlog drains Kubernetes nodes on time, and can prove why."""

__version__ = "0.3.0"
