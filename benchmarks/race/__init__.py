"""The parts of `benchmarks.beside_karpenter`."""
