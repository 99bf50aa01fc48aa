"""Genotypes from VCF, BCF, VCF Zarr, tree sequences and arrays, as one stream of polarised sites."""
