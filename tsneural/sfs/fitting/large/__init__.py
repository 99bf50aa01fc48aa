"""Fits whose Jacobians take seconds: a search on projections, then few Jacobians at full size."""
