"""Time phasic or PhaseGen, and print JSON: python phasetype_peers.py TASK [TIMES.npy]

Both change the process when imported, so this runs alone, under an interpreter that has them.
It also holds the callback that both sides build from, and so imports only NumPy at the top.
"""

import json
import sys
import time

import numpy as np


def block_mergers(state):
    transitions, sizes = [], np.flatnonzero(state).tolist()
    counts = state.tolist()
    for position, i in enumerate(sizes):
        for j in sizes[position + (counts[i] == 1) :]:
            merged = state.copy()
            merged[i] -= 1
            merged[j] -= 1
            merged[i + j + 1] += 1
            transitions.append([merged, [counts[i] * (counts[j] - (i == j)) / (1 + (i == j))]])
    return transitions


def least_time(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def phasic_graph(n):
    import phasic

    return phasic.Graph(phasic.with_ipv([n] + [0] * (n - 1))(block_mergers))


def phasic_fit(path):
    graph, times = phasic_graph(4), np.load(path)
    graph.update_weights([7])
    seconds, fit = least_time(lambda: graph.svgd(times, progress=False), 1)
    return {"seconds": seconds, "sd": float(fit.get_results()["theta_std"][0])}


def phasic_build():
    phasic_graph(4)
    return {"seconds": least_time(lambda: phasic_graph(40), 2)[0]}


def phasegen_build():
    import phasegen

    def build(n):
        return phasegen.BlockCountingStateSpace(phasegen.LineageConfig(n)).S

    build(5)
    return {"seconds": least_time(lambda: build(40))[0]}


def phasegen_likelihood(path, split):
    """Four genomes from each of two demes, in units of the first one's 2N."""
    import phasegen

    def log_likelihood():
        rates = {("a", "b"): 0.5, ("b", "a"): 0.5}
        demography = phasegen.Demography(pop_sizes={"a": 1, "b": 0.5}, migration_rates=rates)
        if split:
            demography.add_event(phasegen.PopulationSplit(time=1, derived="b", ancestral="a"))
        coalescent = phasegen.Coalescent(n={"a": 4, "b": 4}, demography=demography)
        return float(np.log(coalescent.tree_height.pdf(times)).sum())

    times = np.load(path)
    seconds, value = least_time(log_likelihood)
    return {"seconds": seconds, "value": value}


TASKS = {
    "phasic_fit": phasic_fit,
    "phasic_build": phasic_build,
    "phasegen_build": phasegen_build,
    "phasegen_islands": lambda path: phasegen_likelihood(path, split=False),
    "phasegen_split": lambda path: phasegen_likelihood(path, split=True),
}

if __name__ == "__main__":
    print("\n" + json.dumps(TASKS[sys.argv[1]](*sys.argv[2:])))
