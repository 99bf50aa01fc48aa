import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from tsneural import DataPrior, InputError, LogGaussPrior
from tsneural.phasetype import Graph, block_counting, with_ipv


@with_ipv([4, 0, 0, 0])
def coalescent(state):
    transitions = []
    for i, j in zip(*np.triu_indices(len(state)), strict=True):
        if pairs := state[i] * (state[j] - (i == j)) / (1 + (i == j)):
            merged = state.copy()
            np.add.at(merged, [i, j, i + j + 1], [-1, -1, 1])
            transitions.append([merged, [pairs]])
    return transitions


def island(state):
    for here in (0, 1) if state.sum() > 1 else ():
        n, step = state[here], np.eye(2, dtype=int)[here]
        if n > 1:
            yield state - step, [n * (n - 1) / 2 * (here == 0), n * (n - 1) / 2 * (here == 1), 0]
        if n:
            yield state - step + step[::-1], [0, 0, n]


def stages(coefficients, **options):
    return Graph(lambda s: [[s + 1, coefficients[s[0]]]] if s[0] < len(coefficients) else [], [0], **options)


def four_lineages(times, rate):
    """The log density of the sum of exponentials of rates 6, 3 and 1, factored so that nothing cancels."""
    x = np.exp(-rate * times)
    polynomial = 1 + 2 * x + 4 / 3 * x**2 + 2 / 3 * x**3
    return np.log(1.8 * rate * polynomial) - rate * times + 2 * np.log(-np.expm1(-rate * times))


@pytest.mark.parametrize("rate", [1e-4, 7, 1e6])
def test_the_density_is_exact_near_zero_and_far_in_the_tail(rate):
    graph, times = Graph(coalescent), np.geomspace(1e-150, 1e4, 200) / rate
    graph.update_weights([rate])
    assert graph.log_pdf(times) == pytest.approx(four_lineages(times, rate), abs=1e-9, rel=0)
    assert graph.cdf(1e-9 / rate) == pytest.approx(3e-27, rel=1e-7, abs=0)
    assert graph.pdf([-1, 0, np.inf]).tolist() == [0, 0, 0] and graph.cdf([-1, np.inf]).tolist() == [0, 1]
    assert np.shape(graph.pdf(1.0)) == () and graph.cdf(np.ones((2, 3))).shape == (2, 3)


@pytest.mark.parametrize("ratio", [1e4, 1e12])
def test_stiff_rates_keep_their_accuracy(ratio):
    times = np.geomspace(1e-3 / ratio, 100, 60)
    exact = np.log(ratio / (ratio - 1) * -np.expm1((1 - ratio) * times)) - times
    assert stages([ratio, 1]).log_pdf(times) == pytest.approx(exact, abs=1e-9, rel=0)


@pytest.mark.parametrize("length", [60, 300])
def test_long_chains_match_the_gamma_distribution(length):
    graph, times = stages([2.0] * length), length * np.array([0.1, 0.5, 0.7, 5])
    assert graph.log_pdf(times) == pytest.approx(
        stats.gamma.logpdf(times, length, scale=0.5), abs=1e-8, rel=0
    )
    assert graph.cdf(times) == pytest.approx(stats.gamma.cdf(times, length, scale=0.5), rel=1e-8, abs=0)
    assert graph.moments(3) == pytest.approx([stats.gamma.moment(k, length, scale=0.5) for k in (1, 2, 3)])


@given(st.integers(0, 10**6), st.integers(2, 7))
def test_random_chains_match_the_matrix_exponential(seed, size):
    rng = np.random.default_rng(seed)
    rates = rng.integers(0, 3, (size, size + 1)) * 0.1  # few values, so that states often lump
    rates[np.arange(size), np.arange(size) + 1] += 0.1
    start, rewards = rng.dirichlet(np.ones(size)), rng.integers(1, 3, size + 1)
    graph = Graph(
        lambda s: [([j], [rate]) for row in rates[s[0] :][:1] for j, rate in enumerate(row) if rate],
        [[[i], chance] for i, chance in enumerate(start)],
    )
    generator = (rates[:, :-1] - np.diag(rates.sum(axis=1))) / rewards[:-1, None]
    flows = np.array([start @ linalg.expm(generator * time) for time in (0, 0.3, 20)])
    assert graph.pdf([0, 0.3, 20], rewards) == pytest.approx(-flows @ generator.sum(axis=1), abs=1e-13)
    assert graph.cdf([0, 0.3, 20], rewards) == pytest.approx(1 - flows.sum(axis=1), abs=1e-13)
    assert graph.expectation(rewards) == pytest.approx(-start @ np.linalg.inv(generator).sum(axis=1))


def test_the_spectrum_and_its_covariance_match_closed_forms():
    n = 20
    graph, harmonic = block_counting(n), np.cumsum(1 / np.arange(1, n + 1))
    blocks = graph.states().T[:-1]
    covariance = graph.covariance(blocks)
    assert graph.num_states == 627
    assert graph.expectation(blocks) == pytest.approx(2 / np.arange(1, n))
    assert covariance.sum() == pytest.approx(4 * np.sum(1 / np.arange(1, n) ** 2))
    # Fu and Li's variance of the external branches' length.
    assert covariance[0, 0] == pytest.approx(8 * (n * harmonic[-2] - 2 * (n - 1)) / ((n - 1) * (n - 2)))
    assert graph.variance(blocks) == pytest.approx(np.diag(covariance))
    assert graph.covariance(blocks[0], blocks[1]) == pytest.approx(covariance[0, 1])
    # The total length is the greatest of n - 1 exponentials.
    assert graph.cdf([1, 9], blocks.sum(axis=0)) == pytest.approx((1 - np.exp([-0.5, -4.5])) ** (n - 1))


def test_both_kinds_of_callback_build_the_same_graph_and_it_lumps():
    slow, fast = Graph(coalescent, [12] + [0] * 11), block_counting(12)
    assert sorted(slow.states().tolist()) == sorted(fast.states().tolist())
    assert slow.num_edges == fast.num_edges
    assert slow.pdf([0.5, 2]) == pytest.approx(fast.pdf([0.5, 2]))
    assert fast._one(None).chain.size == 11


def test_mutation_counts_match_tavares_formula():
    graph, counts, theta = block_counting(6), np.arange(40), 3.0
    terms = [
        (-1) ** (i - 1) * math.comb(4, i - 1) * (theta / (i + theta)) ** (counts + 1) for i in range(1, 6)
    ]
    masses = graph.pmf(counts, lambda state: state.sum(), mutation_rate=theta / 2)
    assert masses == pytest.approx(5 / theta * np.sum(terms, axis=0))
    assert graph.pmf(0.5, mutation_rate=1) == 0


def test_samples_follow_the_distribution_with_its_atom():
    graph = Graph(island, [3, 1])
    graph.update_weights([1, 3, 0.5])
    assert stats.kstest(graph.sample(5000, random_seed=1), graph.cdf).pvalue > 0.01
    rewards = graph.states()[:, 1] > 1
    draws = graph.sample(20_000, rewards, random_seed=1)
    assert graph.cdf(0, rewards) > 0.1
    assert graph.cdf([0, 0.3], rewards) == pytest.approx([np.mean(draws <= x) for x in (0, 0.3)], abs=0.01)
    counts = graph.sample(20_000, rewards, mutation_rate=4, random_seed=1)
    assert graph.pmf([0, 1, 2], rewards, mutation_rate=4) == pytest.approx(
        np.bincount(counts)[:3] / 2e4, abs=0.01
    )


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ([3, 2], {}),
        ([8, 8], {}),
        ([3, 2], {"rewards": lambda state: state[0] > 3}),
        ([3, 2], {"rewards": lambda state: state[0] > 3, "mutation_rate": 2}),
        ([3, 2], {"rewards": lambda state: state, "mutation_rate": 2}),
    ],
)
def test_gradients_match_differences(start, options):
    graph, theta = Graph(island, start), np.array([1, 2, 0.5])
    likelihood = graph.likelihood(graph.sample(500, random_seed=1, **options), **options)
    values = likelihood.value(theta + 1e-5 * np.vstack([np.eye(3), -np.eye(3)]))
    assert likelihood(theta)[1] == pytest.approx((values[:3] - values[3:]) / 2e-5, rel=1e-6)


def test_the_compressed_likelihood_equals_the_sum_over_observations():
    graph = Graph(coalescent)
    times = graph.sample(20_000, random_seed=1)
    assert graph.likelihood(times)([3])[0] == pytest.approx(four_lineages(times, 3).sum(), abs=1e-5, rel=0)


@pytest.mark.parametrize("count", [5, 10_000])
def test_the_posterior_matches_quadrature(count):
    graph, prior = Graph(coalescent), LogGaussPrior(ci=[0.1, 100])
    graph.update_weights([7])
    times = graph.sample(count, random_seed=1)
    rates = 7 * np.exp(np.linspace(-7, 7, 201) / np.sqrt(2 * count))
    logs = four_lineages(times, rates[:, None]).sum(axis=1) + prior.log_density(rates)
    weights = rates * np.exp(logs - logs.max())
    mean = np.average(rates, weights=weights)
    sd = np.sqrt(np.average((rates - mean) ** 2, weights=weights))
    posterior = graph.svgd(times, prior=prior, random_seed=1)
    assert posterior.mean == pytest.approx([mean], abs=0.02 * sd) and posterior.sd == pytest.approx(
        [sd], rel=0.02
    )


def test_default_and_data_priors_do_not_count_the_data_twice_in_any_unit():
    graph = stages([1.0])
    times = np.random.default_rng(1).exponential(1e5, 400)
    data_prior = DataPrior(graph, times)
    assert data_prior.estimates == pytest.approx([1 / times.mean()], rel=1e-3)
    for options in ({}, {"prior": data_prior}, {"regularization": 1.0, "n_iterations": 40}):
        posterior = graph.svgd(times, random_seed=1, **options)
        assert posterior.sd == pytest.approx([20 / times.sum()], rel=0.02)
    assert posterior.predictive_check()[0].gap < 0.05


def test_a_wrong_model_shows_in_the_predictive_check():
    posterior = stages([1.0]).svgd(stages([1.0] * 8).sample(500, random_seed=1), random_seed=1)
    assert posterior.predictive_check()[0].gap > 0.25


def test_features_of_the_same_genealogy_are_not_counted_as_independent():
    graph = stages([1.0])
    times = graph.sample(2000, random_seed=1)
    twice = graph.svgd(np.column_stack([times, times]), rewards=np.ones((2, 2)), random_seed=1)
    assert twice.sd == pytest.approx(graph.svgd(times, random_seed=1).sd, rel=0.08)


def test_formulas_and_callbacks_give_the_same_fit():
    import jax.numpy as jnp

    graph = stages([[3, 1], [1, 0]], weight_formula="c0 * exp(t0 * c1)")
    graph.update_weights([-0.5])
    assert graph.expectation() == pytest.approx(np.exp(0.5) / 3 + 1)
    times = graph.sample(3000, random_seed=1)
    value, gradient = graph.likelihood(times)([-0.3])
    for exp in (jnp.exp, math.exp):
        graph = stages([[3, 1], [1, 0]], theta_dim=1)
        graph.weight_callback = lambda theta, c, exp=exp: c[0] * exp(theta[0] * c[1])
        assert np.hstack(graph.likelihood(times)([-0.3])) == pytest.approx([value, *gradient], rel=1e-7)
    posterior = graph.svgd(times, weight_formula="c0 * exp(t0 * c1)", positive_params=False, random_seed=1)
    assert abs(posterior.mean[0] + 0.5) < 3 * posterior.sd[0] < 0.15
    assert graph.weight_formula is None


def test_a_formula_that_is_not_linear_is_not_lumped_as_if_it_were():
    edges = {0: [([1], 1), ([2], 1)], 1: [([3], 1), ([3], 1)], 2: [([3], 2)], 3: []}
    graph = Graph(lambda state: edges[state[0]], [0], weight_formula="t0 * c0**2")
    assert graph.pdf(1.0) == pytest.approx(0.5 * 4 * np.exp(-2) + 0.5 * 4 * (np.exp(-2) - np.exp(-4)))


def test_spare_coefficients_and_callback_keywords():
    graph = Graph(lambda state, rate: [] if state[0] else [([1], [rate, 99])], [0], theta_dim=1, rate=4)
    graph.update_weights([2])
    assert graph.expectation() == pytest.approx(1 / 8)


def test_a_refused_update_changes_nothing():
    graph = Graph(coalescent)
    graph.update_weights([3])
    for theta, formula in ([-1], None), ([1, 2], None), ([np.nan], None), ([0], "c0 / t0"), ([1], "c1 * t0"):
        with pytest.raises(InputError):
            graph.update_weights(theta, weight_formula=formula)
    assert graph.expectation() == pytest.approx(0.5) and graph.weight_formula is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Graph(island), "with_ipv"),
        (lambda: Graph(island, [0.5, 1]), "whole numbers"),
        (lambda: Graph(island, [[[1, 1], 0.5]]), "sum to 1"),
        (lambda: Graph(island, [1, 0]), "no transitions"),
        (lambda: Graph(lambda s: [s + 1], [0]), "pairs"),
        (lambda: Graph(lambda s: [([1, 2], 1)], [0]), "1 entries"),
        (lambda: stages([[1], [1, 2]]), "same number"),
        (lambda: stages([np.nan]), "not finite"),
        (lambda: Graph(lambda s: [(s + 1, 1)], [0], max_states=1000), "over the limit"),
        (
            lambda: Graph(with_ipv([0], vectorized=True)(lambda s: ([0], s + 1, [1])), max_states=99),
            "over the",
        ),
        (lambda: Graph(with_ipv([0], vectorized=True)(lambda s: ([5], s + 1, [1]))), "out of range"),
        (lambda: block_counting(60), "limit"),
        (lambda: Graph(lambda s: [(1 - s, 1)], [0]).expectation(), "never reach"),
        (lambda: stages([1, 0]).sample(1), "zero rates"),
        (lambda: stages([1, -1]).pdf(1), "not negative"),
        (lambda: stages([1]).pdf(np.nan), "NaN"),
        (lambda: stages([1]).expectation([1, 2, 3]), "2 states"),
        (lambda: stages([1]).pdf(1, [0, 1]), "zero in every state"),
        (lambda: stages([1]).svgd([1, -2]), "observation 1"),
        (lambda: stages([1]).svgd([]), "no observations"),
        (lambda: stages([1]).svgd([1.5], mutation_rate=1), "whole numbers"),
        (lambda: stages([1, 1]).svgd([0, 1]), "can produce the data"),
        (lambda: block_counting(25).plot(), "up to 300"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_plot_names_states_and_rates():
    import matplotlib.pyplot as plt

    graph = Graph(coalescent)
    graph.update_weights([7])
    assert {"4,0,0,0", "0,0,0,1", "42", "14"} <= {text.get_text() for text in graph.plot().texts}
    plt.close("all")
