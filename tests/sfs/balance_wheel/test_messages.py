import numpy as np
import pytest
import torch
from scipy import integrate

from tests.sfs.models import graph_of
from tsneural.demography import Timeline
from tsneural.demography.random import ROOT_SIZE, Ranges, random_graph, redraw
from tsneural.sfs.balance_wheel import lineages, mean_field
from tsneural.sfs.balance_wheel.examples import WHOLE_DOMAIN, draw_batch
from tsneural.sfs.balance_wheel.graph_network import pass_messages
from tsneural.sfs.balance_wheel.stages import to_histories

ISLANDS = """
demes:
- {name: A, epochs: [{start_size: 1000, end_time: 400}, {start_size: 300, end_size: 4000}]}
- name: B
  ancestors: [A]
  start_time: 400
  epochs: [{start_size: 2000, end_size: 500, size_function: linear}]
migrations: [{source: A, dest: B, rate: 1e-3}]
"""


def histories_of(text, **samples):
    timeline = Timeline(graph_of(text), samples)
    return to_histories(timeline.slices(timeline.numbers()), torch.tensor(timeline.numbers())[None])


def island_sizes(age):
    return np.array([4 * (0.3 / 4) ** age, 0.5 + 1.5 * age])


def test_stages_are_in_the_roots_units_and_drift_matches_quadrature():
    (stage,) = histories_of(ISLANDS, A=2, B=2).stages
    assert stage.duration.item() == pytest.approx(0.2)
    assert stage.migration[:, :, 0].tolist() == [[0, 0], [2, 0]]
    edges = [0, 0.01, 0.4, 1]
    drift = stage.drift(torch.tensor(edges, dtype=torch.float64)[:, None])[:, :, 0]
    for i, row in enumerate(drift):
        assert row.numpy() == pytest.approx(
            integrate.quad_vec(lambda a: 0.2 / island_sizes(a), *edges[i : i + 2])[0]
        )


def test_a_pulse_from_two_sources_then_a_birth_compose():
    histories = histories_of(
        """
demes:
- {name: A, epochs: [{start_size: 1000}]}
- {name: B, ancestors: [A], start_time: 300, epochs: [{start_size: 1000}]}
- {name: C, ancestors: [A, B], proportions: [0.25, 0.75], start_time: 200, epochs: [{start_size: 1000}]}
pulses: [{sources: [B, C], dest: A, proportions: [0.1, 0.3], time: 100}]
""",
        C=2,
        A=2,
        B=2,
    )
    birth, pulse, sampling = (stage.descent[:, :, 0].numpy() for stage in histories.stages)
    assert birth == pytest.approx(np.array([[1, 0], [0, 1], [0.25, 0.75]]))
    assert pulse[0] == pytest.approx([0.6, 0.1, 0.3])
    assert sampling.argmax(1).tolist() == [2, 0, 1]


def test_ages_at_equilibrium_give_one_over_i():
    ages = lineages.ancestor_ages(histories_of("demes: [{name: A, epochs: [{start_size: 50}]}]", A=8), 8)
    assert ages.numpy()[0] @ lineages.ages_to_spectrum((8,), 8) == pytest.approx(1 / np.arange(1, 8))


@pytest.mark.parametrize(("num_demes", "seed"), [(2, 0), (2, 1), (2, 2), (3, 3), (3, 4)])
def test_ages_agree_with_the_solvers_spectra(num_demes, seed):
    sizes = (10,) * num_demes
    batch = draw_batch(np.random.default_rng(seed), num_demes=num_demes, count=3, sample_sizes=sizes)
    ages = lineages.ancestor_ages(to_histories(batch.slices, torch.tensor(batch.numbers)), 5)
    expected = batch.spectra.reshape(3, -1) @ lineages.spectrum_to_ages(sizes, 5).T
    assert ages.numpy() == pytest.approx(expected, rel=1e-2, abs=1e-4)


def test_branch_lengths_solve_their_equation():
    def change(time, state):
        counts = state[:2]
        moved = 2 * counts[1] * np.array([1, -1])
        return [*(moved - counts * (counts + 1) / (2 * island_sizes(time / 0.2))), counts.sum()]

    start = [mean_field.LINEAGE_COUNTS[1], mean_field.LINEAGE_COUNTS[3], 0]
    end = integrate.solve_ivp(change, (0, 0.2), start, rtol=1e-8).y[:, -1]
    lengths = mean_field.branch_lengths(histories_of(ISLANDS, A=2, B=2))
    assert lengths[0, 1, 3].item() == pytest.approx(end[2] + 2 * np.log1p(end[:2].sum()), rel=1e-3)


def test_messages_of_a_tuple_are_those_of_sampling_only_it():
    both = pass_messages(histories_of(ISLANDS, A=2, B=2))
    for tuples, alone in [
        (both.of_tuples(2), pass_messages(histories_of(ISLANDS, B=2, A=2))),
        (both.of_tuples(1), pass_messages(histories_of(ISLANDS, B=2))),
    ]:
        torch.testing.assert_close(tuples.ages[1:], alone.ages)
        torch.testing.assert_close(tuples.lengths[1:], alone.lengths)


@pytest.mark.parametrize("seed", range(4))
def test_redrawn_numbers_fill_their_ranges_and_keep_the_root(seed):
    rng = np.random.default_rng(seed)
    timeline = Timeline(random_graph(rng, num_demes=3, num_slices=6, ranges=WHOLE_DOMAIN), {"d0": 2, "d2": 2})
    slices = timeline.slices(timeline.numbers())
    ranges = Ranges(size=(0.5, 2), duration=(0.1, 0.2), migration=(3, 4))
    histories = to_histories(
        slices, torch.tensor(redraw(rng, slices, timeline.numbers(), count=200, ranges=ranges))
    )
    assert (histories.root_size == ROOT_SIZE).all()
    for stage in histories.stages:
        assert 0.1 <= stage.duration.min() < 0.11 < 0.19 < stage.duration.max() <= 0.2
        assert 0.5 <= stage.end_size.min() < 0.6 < 1.7 < stage.end_size.max() <= 2
        assert ((stage.migration == 0) | ((stage.migration >= 3) & (stage.migration <= 4))).all()
        assert (stage.descent >= 0).all()
        assert stage.descent.sum(1).numpy() == pytest.approx(1)
