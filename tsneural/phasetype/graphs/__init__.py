"""Phase-type graphs from a state callback: their states, densities and fits."""
