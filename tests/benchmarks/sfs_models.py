"""The demographies of the spectrum benchmarks."""

import itertools

import demes
import moments
import numpy as np

from tests.sfs.models import graph_of, options
from tsneural import Model


def all_free(graph, but=()):
    """A model that frees every size, finite time and migration rate of a graph."""
    places = {}
    for deme in graph.demes:
        parent_ends = any(graph[name].end_time == deme.start_time for name in deme.ancestors)
        if deme.ancestors and not parent_ends:
            places[f"T_{deme.name}"] = f"demes.{deme.name}.start_time"
        if len(deme.ancestors) > 1:
            places[f"f_{deme.name}"] = f"demes.{deme.name}.proportions.0"
        for i, epoch in enumerate(deme.epochs):
            fields = [
                "start_size",
                *["end_size"] * (epoch.end_size != epoch.start_size),
                *["end_time"] * (epoch.end_time > 0),
            ]
            places |= {
                f"{deme.name}_{i}_{field}": f"demes.{deme.name}.epochs.{i}.{field}" for field in fields
            }
    places |= {
        f"m{i}": f"migrations.{i}.rate" for i in range(len(graph.asdict_simplified().get("migrations", [])))
    }
    return Model(graph, options(**{name: place for name, place in places.items() if name not in but}))


THREE_EPOCHS = graph_of("""
demes:
- name: A
  epochs: [{start_size: 1e4, end_time: 6000}, {start_size: 2000, end_time: 2000}, {start_size: 3e4}]
""")
TWO_DEMES = graph_of("""
demes:
- {name: X, epochs: [{start_size: 1e4, end_time: 8000}]}
- {name: A, ancestors: [X], epochs: [{start_size: 6000, end_size: 2e4}]}
- {name: B, ancestors: [X], epochs: [{start_size: 3000, end_size: 3e4}]}
migrations: [{source: B, dest: A, rate: 5e-5}, {source: A, dest: B, rate: 1.25e-4}]
""")
# The estimates of Gutenkunst et al. (2009), doi:10.1371/journal.pgen.1000695, in generations.
OUT_OF_AFRICA = graph_of("""
demes:
- {name: YRI, epochs: [{start_size: 7300, end_time: 8800}, {start_size: 12300}]}
- {name: OOA, ancestors: [YRI], start_time: 5600, epochs: [{start_size: 2100, end_time: 848}]}
- {name: CEU, ancestors: [OOA], epochs: [{start_size: 1000, end_size: 29725}]}
- {name: CHB, ancestors: [OOA], epochs: [{start_size: 510, end_size: 54090}]}
migrations:
- {demes: [YRI, OOA], rate: 25e-5}
- {demes: [YRI, CEU], rate: 3e-5}
- {demes: [YRI, CHB], rate: 1.9e-5}
- {demes: [CEU, CHB], rate: 9.6e-5}
""")
ADMIXTURE = graph_of("""
demes:
- {name: A, epochs: [{start_size: 9000, end_time: 12000}, {start_size: 15000}]}
- {name: B, ancestors: [A], start_time: 5000, epochs: [{start_size: 1500, end_size: 9000}]}
- {name: C, ancestors: [A, B], proportions: [0.3, 0.7], start_time: 700, epochs: [{start_size: 4000}]}
migrations: [{demes: [A, B], rate: 4e-5}, {demes: [B, C], rate: 1e-4}]
""")


def ladder(count):
    """Demes that branch off one after another, and all exchange migrants."""
    builder = demes.Builder()
    builder.add_deme("d0", epochs=[{"start_size": 1e4}])
    for i in range(1, count):
        epochs = [{"start_size": 3000 + 1000 * i, "end_size": 9000 + 2000 * i}]
        builder.add_deme(f"d{i}", ancestors=[f"d{i - 1}"], start_time=2000 * (count - i), epochs=epochs)
    for a, b in itertools.combinations(range(count), 2):
        builder.add_migration(demes=[f"d{a}", f"d{b}"], rate=(3 + a + b) * 1e-5)
    return builder.resolve()


def present(graph, n):
    return {deme.name: n for deme in graph.demes if deme.end_time == 0}


def yri_ceu(params, ns):
    """The ancestor changes size; the second deme later leaves through a bottleneck and grows."""
    first_size, bottleneck, last_size, rate, before, after = params
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(ns[0] + ns[1]))
    spectrum.integrate([first_size], before)
    spectrum = moments.Manips.split_1D_to_2D(spectrum, ns[0], ns[1])
    spectrum.integrate(
        lambda t: [first_size, bottleneck * (last_size / bottleneck) ** (t / after)],
        after,
        m=np.array([[0, rate], [rate, 0]]),
    )
    return spectrum


YRI_CEU_BEST = np.array([1.88, 0.072, 1.76, 0.93, 0.36, 0.11])
YRI_CEU_BOUNDS = {"lower": [0.01, 0.01, 0.01, 0, 0, 0], "upper": [100, 100, 100, 10, 3, 3]}
