"""A Kubernetes cluster with real kubelets, containers and traffic, inside namespaces of its own."""
