"""Simulates the DFE tutorial: python simulate_exome.py writes exome.vcf and exome_demes.tsv.

20 individuals, on 8 Mb of synonymous and 18.5 Mb of missense sites that mutate at 1.25e-8. The sites are
unlinked. Missense effects follow a gamma distribution with shape 0.2 and scale 0.02 in s.
"""

from pathlib import Path

import numpy as np
from scipy import stats

import tsneural

TRUTH = {"N_root": 10_000, "N_now": 25_000, "T": 6_000}
SYNONYMOUS_UL, MISSENSE_UL, GENOMES = 0.1, 0.231, 40

here, rng = Path(__file__).parent, np.random.default_rng(1)
graph = tsneural.Model(here / "growth.yaml", here / "growth_options.yaml").graph(TRUTH)
effects = stats.gamma(0.2, scale=0.02).ppf((np.arange(60) + 0.5) / 60)
spectra = {
    "synonymous": SYNONYMOUS_UL * tsneural.Solver(graph, {"A": GENOMES}).spectrum(),
    "missense": MISSENSE_UL
    * np.mean([tsneural.Solver(graph, {"A": GENOMES}, s=-s).spectrum() for s in effects], axis=0),
}
sites = [
    (effect, count)
    for effect, spectrum in spectra.items()
    for count in range(1, GENOMES)
    for _ in range(rng.poisson(spectrum[count]))
]
names = [f"person{i}" for i in range(GENOMES // 2)]
lines = [
    "##fileformat=VCFv4.2",
    "##contig=<ID=1>",
    '##INFO=<ID=AA,Number=1,Type=String,Description="Ancestral allele">',
    '##INFO=<ID=CSQ,Number=.,Type=String,Description="Annotations. Format: Allele|Consequence">',
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
    "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]),
]
positions = np.cumsum(rng.geometric(len(sites) / 26.5e6, len(sites)))
for position, index in zip(positions, rng.permutation(len(sites)), strict=True):
    effect, count = sites[index]
    alleles = (rng.permutation(GENOMES) < count).astype(int).reshape(-1, 2).tolist()
    calls = "\t".join(f"{first}/{second}" for first, second in alleles)
    lines.append(f"1\t{position}\t.\tA\tG\t.\tPASS\tAA=A;CSQ=G|{effect}_variant\tGT\t{calls}")
(here / "exome.vcf").write_text("\n".join(lines) + "\n", encoding="utf-8")
(here / "exome_demes.tsv").write_text("".join(f"{name}\tA\n" for name in names), encoding="utf-8")
