import demes
import msprime
import numpy as np
import pytest

from tests.treefit.test_fit import MODEL, QUICK, constant, dated_by_tsdate, edited, shrink, simulate
from tsneural import Calibration, InputError, fit_coalescent, infer_arg
from tsneural.treefit.calibration import method_of
from tsneural.treefit.pair_times import Group, tabulate
from tsneural.treefit.samples import Sampling, read_sampling, shared_spans, thinned

RATES = {"mutation_rate": 2e-7, "recombination_rate": 2e-8, "num_threads": 1}


def without(ts, node, left, right):
    """Leave a sample out of the trees from ``left`` to ``right``."""

    def cut(tables):
        tables.edges.keep_rows(tables.edges.child != node)
        for edge in ts.keep_intervals([[0, left], [right, ts.sequence_length]], simplify=False).edges():
            if edge.child == node:
                tables.edges.append(edge)
        tables.sort()

    return edited(ts, cut)


@pytest.mark.parametrize("seed", range(10))
def test_a_thinned_sample_has_whole_people_in_even_groups(seed):
    rng = np.random.default_rng(seed)
    sizes, limit = 2 * np.ceil(400 ** rng.random(rng.integers(1, 6))).astype(int), int(rng.integers(10, 100))
    nodes = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    whole = Sampling([Group(f"d{i}", 0, size) for i, size in enumerate(sizes)], nodes)
    thin = thinned(whole, np.arange(sizes.sum()) // 2, limit)
    kept = np.array([group.size for group in thin.groups])
    assert min(limit, sizes.sum()) - 2 * len(sizes) <= kept.sum() <= limit
    assert (kept == np.minimum(sizes, kept.max())).all()
    for own, every in zip(thin.nodes, nodes, strict=True):
        assert set(own) == set(own ^ 1) <= set(every)


def test_gaps_of_single_genomes_are_missing_data_in_inferred_trees_only():
    whole = simulate({"A": 2, "B": 2}, 5e6)
    ts = without(whole, 1, 1e6, 3e6)
    sampling = read_sampling(ts, ["A", "B"], has_gaps=True)
    assert sampling.nodes[0].tolist() == [0, 2, 3, 1]
    assert shared_spans(ts, sampling) == pytest.approx([4e6, 4.5e6, 5e6])
    table = tabulate(ts, sampling.nodes, sampling.groups, np.array([0, 5e6]))
    assert table.sum(axis=(0, 2)) == pytest.approx([4e6, 4.5e6, 5e6])
    graph = demes.loads(MODEL)
    gapped = fit_coalescent(graph, edited(ts, dated_by_tsdate), calibration=False, **QUICK)
    assert (abs(gapped.median - fit_coalescent(graph, whole, **QUICK).median) < gapped.sd).all()
    with pytest.raises(InputError, match="recapitate"):
        fit_coalescent(graph, ts)
    with pytest.raises(InputError, match="recapitate"):
        fit_coalescent(graph, edited(ts.decapitate(3000), dated_by_tsdate), calibration=False)


def test_the_genomes_of_a_fit_are_inferred_without_the_others():
    truth = msprime.sim_mutations(simulate({"A": 4, "B": 3}, 3e5), 2e-7, random_seed=1)
    ts, notes = infer_arg(truth, **RATES), []
    method = method_of(Calibration.of_mainspring(ts, max_haplotypes=8))
    fresh, sampling = method.matching(ts, read_sampling(ts, ["A", "B"]), notes, num_threads=1)
    assert "8 of the 14" in notes[0]
    assert [fresh.nodes_population[nodes].tolist() for nodes in sampling.nodes] == [[1] * 4, [2] * 4]
    direct = infer_arg(truth.simplify([0, 1, 4, 5, 8, 9, 10, 11]), **RATES)
    assert fresh.diversity(sampling.nodes, mode="branch") == pytest.approx(
        direct.diversity([range(4), range(4, 8)], mode="branch"), rel=0.05
    )
    assert method.matching(fresh, sampling, notes)[0] is fresh
    fewer = fresh.simplify(range(4))  # the user's own choice among the genomes of an inference
    assert method.matching(fewer, read_sampling(fewer, ["A"]), notes, num_threads=1)[0] is not fewer


def test_sizes_count_individuals_of_the_recorded_ploidy():
    truth = simulate({"A": 2}, 5e6, graph=constant(1500))
    aim = fit_coalescent(constant(), truth, **QUICK).median * 2 / 1.5
    method = Calibration(shrink, 1e-9, 2e-8)
    given = fit_coalescent(constant(), shrink(truth), ploidy=1.5, calibration=method, num_threads=1, **QUICK)
    assert given.converged and given.median == pytest.approx(aim, rel=0.1)

    chromosome = infer_arg(
        msprime.sim_mutations(truth, 2e-8, random_seed=1), **RATES | {"mutation_rate": 2e-8}, ploidy=1.5
    )
    recorded, diploid = (
        fit_coalescent(constant(), chromosome, ploidy=ploidy, calibration=False, **QUICK)
        for ploidy in (None, 2)
    )
    assert recorded.median == pytest.approx(diploid.median * 2 / 1.5, rel=0.02)
    assert "1.5 copies" in recorded.summary()
    with pytest.raises(InputError, match="fit them apart"):
        fit_coalescent(constant(), [chromosome, truth], calibration=False)
