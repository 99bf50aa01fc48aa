"""Ne(t) without phase: from each individual's heterozygous sites, and the folded spectrum."""
