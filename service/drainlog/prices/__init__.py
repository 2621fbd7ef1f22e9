"""Where hourly prices come from. A source leaves out a machine whose price it does not know, and never gives 0."""
