"""The other public functions: warm at 0.3, 1 and 10 times the usual size"""

import functools
import math
import sys
import tempfile
from pathlib import Path

import numpy as np

import tsneural
from tests.benchmarks.harness import duration, process_cost, seconds
from tsneural.data import load_observed

SCALES = (0.3, 1, 10)
HEADINGS = ("Work", "0.3x", "1x", "10x", "Cold")
RATE = 1.25e-8
# A pulse and one-way migration into a declining deme: no other benchmark or test has this model.
GRAPH = """
time_units: generations
demes:
- {name: old, epochs: [{start_size: 7000, end_time: 2500}]}
- {name: X, ancestors: [old], epochs: [{start_size: 20000, end_size: 4000}]}
- {name: Y, ancestors: [old], epochs: [{start_size: 9000}]}
migrations: [{source: Y, dest: X, rate: 6.0e-5}]
pulses: [{sources: [X], dest: Y, time: 600, proportions: [0.15]}]
"""
OPTIONS = """
parameters:
- {name: N, values: [demes: {X: {epochs: {0: end_size}}}]}
- {name: T, values: [demes: {old: {epochs: {0: end_time}}}], lower_bound: 700}
- {name: m, values: [migrations: {0: rate}], upper_bound: 0.01}
- {name: f, values: [pulses: {0: {proportions: 0}}], upper_bound: 1}
"""
ONCE = {"random_seed": 1, "num_threads": 1}


class Study:
    """The inputs at one scale. The usual spectrum is 20 x 20 from 5 Mb; entries and bases both scale."""

    def __init__(self, folder, scale):
        self.folder, self.scale = Path(folder), float(scale)
        self.samples = dict.fromkeys("XY", 2 * round(10 * math.sqrt(self.scale)))
        self.spectrum, self.trees = self.folder / "data.fs", self.folder / "inferred.trees"

    def write(self):
        import msprime

        (self.folder / "model.yaml").write_text(GRAPH)
        (self.folder / "options.yaml").write_text(OPTIONS)
        demography = msprime.Demography.from_demes(self.model().graph())
        for event in demography.events:  # a split's demes come in any order, on which SMCK's draws depend
            getattr(event, "derived", []).sort()
        ts = msprime.sim_ancestry(
            {deme: genomes // 2 for deme, genomes in self.samples.items()},
            demography=demography,
            sequence_length=5e6 * self.scale,
            recombination_rate=RATE,
            model=msprime.SMCK(k=1),
            random_seed=12,
        )
        ts = msprime.sim_mutations(ts, rate=RATE, random_seed=12)
        tsneural.write_sfs(tsneural.build_sfs(ts), self.spectrum)
        few = ts.simplify([*ts.samples(1)[:6], *ts.samples(2)[:6]], filter_populations=False)
        tsneural.infer_arg(few, mutation_rate=RATE, recombination_rate=RATE, **ONCE).dump(self.trees)

    def model(self):
        return tsneural.Model(self.folder / "model.yaml", self.folder / "options.yaml")

    def fit(self, **options):
        return tsneural.fit(self.model(), self.spectrum, uL=RATE * 5e6 * self.scale, **ONCE, **options)

    def write_sfs(self):
        data = load_observed(self.spectrum)
        return lambda: tsneural.write_sfs(data, self.folder / "copy.fs", overwrite=True)

    def swap_in(self):
        return functools.partial(tsneural.swap_in, self.model(), ns=self.samples)

    def network(self):
        samples = {deme: min(genomes, 60) for deme, genomes in self.samples.items()}
        return functools.partial(tsneural.expected_sfs, self.model().graph(), samples, engine="neural")

    def plot(self):
        fit = self.fit()
        return lambda: tsneural.plot_fit(fit).savefig(self.folder / "fit.png")

    def coalescent(self):
        from tsneural.phasetype import from_demes

        graph = self.model().graph()
        return lambda: from_demes(graph, samples=self.samples).cdf([1e4, 1e5])

    def svgd(self):
        data = np.random.default_rng(1).normal(size=(round(1000 * self.scale), 5))
        return lambda: tsneural.svgd(lambda x: -((data - x) ** 2).sum() / 2, np.ones(5), random_seed=1)


# Each takes a study, and returns the call to time.
CALLS = {
    "`Model`": lambda study: study.model,
    "`read_sfs`": lambda study: functools.partial(tsneural.read_sfs, study.spectrum),
    "`write_sfs`": Study.write_sfs,
    "`expected_sfs`": lambda study: functools.partial(
        tsneural.expected_sfs, study.model().graph(), study.samples
    ),
    "`expected_sfs`, neural": Study.network,
    "`swap_in` of a model": Study.swap_in,
    "`fit`": lambda study: study.fit,
    "`Fit.bootstrap`": lambda study: functools.partial(study.fit().bootstrap, num_threads=1),
    "`Fit.posterior`": lambda study: functools.partial(study.fit().posterior, **ONCE),
    "`likelihood_ratio_test`": lambda study: functools.partial(
        tsneural.likelihood_ratio_test, study.fit(), study.fit(fixed={"m": 0})
    ),
    "`plot_fit`, saved": Study.plot,
    "`infer_size_history`": lambda study: functools.partial(
        tsneural.infer_size_history, study.trees, random_seed=1
    ),
    "`fit_coalescent` on Mainspring's trees": lambda study: functools.partial(
        tsneural.fit_coalescent, study.model(), study.trees, **ONCE
    ),
    "`from_demes` and its `cdf`": Study.coalescent,
    "`svgd`, 5 parameters": Study.svgd,
}


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        studies = [Study(Path(scratch, str(scale)), scale) for scale in SCALES]
        for study in studies:
            study.folder.mkdir()
            study.write()
        for name, prepare in CALLS.items():
            warm = [seconds(prepare(study), budget=0.2, warm=study is studies[0]) for study in studies]
            cold, _ = process_cost(sys.executable, "-m", __name__, name, studies[1].folder)
            yield name, *map(duration, [*warm, cold])


if __name__ == "__main__":
    CALLS[sys.argv[1]](Study(sys.argv[2], 1))()
