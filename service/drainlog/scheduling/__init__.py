"""Where a pod could run, as kube-scheduler judges it."""
