"""Observed spectra: built from variants, and read from and written to files."""
