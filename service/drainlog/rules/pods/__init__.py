"""What happens to each pod: the verdict, eviction and forced deletion."""
