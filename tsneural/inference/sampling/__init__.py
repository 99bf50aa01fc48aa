"""The stages of a posterior: its peak, SVGD, the check and repair, and the adjustment for linkage."""
