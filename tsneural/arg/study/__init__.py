"""Studies of many contigs, read in one pass."""
