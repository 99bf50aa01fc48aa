"""Large samples: the pair network builds a scaffold, and the other haplotypes are threaded onto it."""
