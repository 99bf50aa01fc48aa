"""The expected site frequency spectrum: solver, networks, likelihood and fitting."""
