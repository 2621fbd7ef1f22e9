"""Where a drain's pods will go: reservations, offerings and launches."""
