"""Karpenter, as far as the simulator has it: the deadlines of NodeClaims, and its method of consolidation."""
