"""The edge that turns Kubernetes JSON and YAML into model values."""
