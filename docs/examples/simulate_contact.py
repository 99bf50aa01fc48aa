"""Simulates the example of a search: python simulate_contact.py writes contact.vcf.gz and contact.tsv."""

import gzip
from pathlib import Path

import demes
import msprime

MUTATION_RATE, RECOMBINATION_RATE, LENGTH = 1.25e-8, 1e-8, 20e6  # so uL is 0.25
INDIVIDUALS = {"Coast": 6, "Inland": 6}
# Secondary contact: apart for 19,000 generations, then 5,000 with migrants each way.
TRUTH = """
time_units: generations
demes:
- {name: ancestral, epochs: [{start_size: 5000, end_time: 24000}]}
- {name: Coast, ancestors: [ancestral], epochs: [{start_size: 12000}]}
- {name: Inland, ancestors: [ancestral], epochs: [{start_size: 3000}]}
migrations:
- {demes: [Coast, Inland], rate: 5.0e-5, start_time: 5000}
"""

here = Path(__file__).parent
ts = msprime.sim_ancestry(
    INDIVIDUALS,
    demography=msprime.Demography.from_demes(demes.loads(TRUTH)),
    sequence_length=LENGTH,
    recombination_rate=RECOMBINATION_RATE,
    random_seed=1,
)
ts = msprime.sim_mutations(ts, rate=MUTATION_RATE, random_seed=1)
homes = {f"{deme.lower()}{i + 1}": deme for deme, count in INDIVIDUALS.items() for i in range(count)}
text = ts.as_vcf(individual_names=list(homes), allow_position_zero=False)
lines = []
for line in text.splitlines():
    if line.startswith("#CHROM"):
        lines.append('##INFO=<ID=AA,Number=1,Type=String,Description="Ancestral allele">')
    fields = line.split("\t")
    if not line.startswith("#"):
        fields[2], fields[7] = ".", f"AA={fields[3]}"
    lines.append("\t".join(fields))
(here / "contact.vcf.gz").write_bytes(gzip.compress(("\n".join(lines) + "\n").encode(), mtime=0))
(here / "contact.tsv").write_text("".join(f"{name}\t{deme}\n" for name, deme in homes.items()))
