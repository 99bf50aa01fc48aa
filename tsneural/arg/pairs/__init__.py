"""Stages 1 and 2: from genotypes to the coalescence time of each pair of haplotypes."""
