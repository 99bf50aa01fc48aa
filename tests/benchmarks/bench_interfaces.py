"""Each step of a study on 1, 5 and 50 Mb: as a command, then as a warm Python call."""

import sys
import tempfile
from pathlib import Path

import msprime

import tsneural
from tests.benchmarks.harness import duration, process_cost, seconds
from tests.sfs.models import EXAMPLES, TRUTH, example_model

LENGTHS = (1e6, 5e6, 5e7)
HEADINGS = ("Work", "1 Mb", "5 Mb", "50 Mb")
MUTATION_RATE, RECOMBINATION_RATE = 1.25e-8, 1e-8
MODEL_FILES = (EXAMPLES / "model.yaml", EXAMPLES / "options.yaml")


def simulate(folder, length):
    demography = msprime.Demography.from_demes(example_model().graph(TRUTH))
    ts = msprime.sim_ancestry(
        {"A": 10, "B": 10},
        demography=demography,
        sequence_length=length,
        recombination_rate=RECOMBINATION_RATE,
        model=msprime.SMCK(k=1),
        random_seed=11,
    )
    ts = msprime.sim_mutations(ts, rate=MUTATION_RATE, random_seed=11)
    ts.dump(folder / "true.trees")
    with open(folder / "calls.vcf", "w") as stream:
        ts.write_vcf(stream)
    (folder / "demes.tsv").write_text("".join(f"tsk_{i}\t{'AB'[i // 10]}\n" for i in range(20)))


def steps(folder, length):
    """Yield each step's name, command and Python call. A step reads what the one before it wrote."""
    vcf, table, spectrum, trees = (
        folder / name for name in ("calls.vcf", "demes.tsv", "calls.fs", "true.trees")
    )
    model, uL, once = example_model(), MUTATION_RATE * length, {"random_seed": 1, "num_threads": 1}
    yield "`sfs` of a VCF", ("sfs", vcf, spectrum, "--samples", table), lambda: tsneural.build_sfs(vcf, table)
    yield (
        "`fit`",
        ("fit", *MODEL_FILES, spectrum, folder / "fit", "--uL", uL, "-s", 1),
        lambda: tsneural.fit(model, spectrum, uL=uL, **once),
    )
    yield (
        "`arg`",
        ("arg", vcf, folder / "inferred.trees", "-m", MUTATION_RATE, "-r", RECOMBINATION_RATE),
        lambda: tsneural.infer_arg(
            vcf, mutation_rate=MUTATION_RATE, recombination_rate=RECOMBINATION_RATE, num_threads=1
        ),
    )
    yield (
        "`svgd` on true trees",
        ("svgd", *MODEL_FILES, trees, folder / "svgd", "-s", 1),
        lambda: tsneural.fit_coalescent(model, trees, **once),
    )


def rows():
    command = (sys.executable, "-m", "tsneural")
    yield "`--help`", duration(process_cost(*command, "--help")[0]), "", ""
    first, commands, memory, calls = {}, {}, {}, {}
    for length in LENGTHS:
        with tempfile.TemporaryDirectory() as scratch:
            simulate(Path(scratch), length)
            for name, arguments, call in steps(Path(scratch), length):
                if length == LENGTHS[0]:
                    empty_cache = f"NUMBA_CACHE_DIR={scratch}/{arguments[0]}-cache"
                    first[name] = process_cost("env", empty_cache, *command, *arguments)[0]
                    process_cost(*command, *arguments, "-f")  # fills the usual cache
                wall, peak = process_cost(*command, *arguments, "-f")
                commands.setdefault(name, []).append(duration(wall))
                memory.setdefault(name, []).append(f"{peak / 1e9:.1f} GB")
                calls.setdefault(name, []).append(
                    duration(seconds(call, budget=0, warm=length == LENGTHS[0]))
                )
    for name in commands:
        yield f"{name}: first command after installing", duration(first[name]), "", ""
        yield f"{name}: command, on all cores", *commands[name]
        yield f"{name}: the command's memory", *memory[name]
        yield f"{name}: Python call", *calls[name]
