"""What is asked of an optimum once it is found: its faults, its fit, and refits of other data."""
