"""Real parts on this machine, started for the user: Postgres and a Kubernetes control plane."""
