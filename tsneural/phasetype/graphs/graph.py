"""A phase-type distribution, from a callback that lists each state's transitions."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tsneural.errors import InputError, positive_number, whole_number
from tsneural.inference import Likelihood, Posterior
from tsneural.phasetype.graphs import fitting
from tsneural.phasetype.graphs.distribution import Distribution
from tsneural.phasetype.graphs.exploration import MAX_STATES, Started, explore
from tsneural.phasetype.graphs.formula import Formula
from tsneural.phasetype.graphs.lumping import Chain, jumps_from, jumps_to_absorption, lump
from tsneural.phasetype.graphs.observations import Observations, as_numbers, at_times
from tsneural.phasetype.graphs.simulation import simulate
from tsneural.phasetype.graphs.weights import EdgeRates, WeightCallback
from tsneural.seeds import resolve_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tsneural.phasetype.numerics.moments import Occupancy

MAX_CACHED_CHAINS = 64

Rewards = Sequence[Any] | np.ndarray | Callable[[np.ndarray], Any] | None


class Graph:
    """The time until a continuous-time Markov chain is absorbed, and the rewards gathered on the way.

    Times are in the reciprocal of the rates' unit, and parameters are 1 until ``update_weights``. The
    methods' ``rewards`` are what each state earns in a unit of time: a number for each of ``states()``,
    several such rows, or a function of a state. Without them every state earns 1, which gives the time.

    Args:
        callback: maps a state, an integer array, to ``[next_state, coefficients]`` pairs, and to none where
            the process ends.
        ipv: the initial state, or ``[state, probability]`` pairs, unless ``@with_ipv`` gives them.
        theta_dim: the number of parameters. A rate is their inner product with that many coefficients.
        weight_formula: text that gives a rate instead, such as ``"c0 / t0"``.
        weight_callback: a function of ``(theta, coefficients)`` that gives a rate instead.
        max_states: the number of states past which the graph is refused.
        keywords: passed on to ``callback``.

    Example:
        >>> graph = Graph(lambda n: [[n - 1, [n[0] * (n[0] - 1) / 2]]] if n[0] > 1 else [], ipv=[4])
        >>> graph.update_weights([2.0])
        >>> graph.expectation()
    """

    def __init__(
        self,
        callback: Callable[..., Any],
        ipv: Any = None,
        *,
        theta_dim: int | None = None,
        weight_formula: str | None = None,
        weight_callback: WeightCallback | None = None,
        max_states: int = MAX_STATES,
        **keywords: Any,
    ) -> None:
        if not callable(callback) or (ipv is None and not isinstance(callback, Started)):
            raise InputError("Graph needs a callback and its start: use @with_ipv(state), or pass ipv=state")
        if not isinstance(callback, Started):
            callback = Started(callback, ipv)
        elif ipv is not None:
            callback = Started(callback.function, ipv, callback.vectorized)
        rule = _rule(weight_formula, weight_callback)
        self._theta_dim = None if theta_dim is None else whole_number("theta_dim", theta_dim)
        self._space = explore(callback, keywords, whole_number("max_states", max_states))
        self._theta: np.ndarray | None = None
        self._use(rule)

    def __repr__(self) -> str:
        return f"Graph({self.num_states} states, {self.num_edges} edges, {self.theta_dim} parameters)"

    @property
    def num_states(self) -> int:
        """The number of states, absorbing ones included."""
        return len(self._space.states)

    @property
    def num_edges(self) -> int:
        """The number of transitions."""
        return len(self._space.sources)

    def states(self) -> np.ndarray:
        """Return the states as rows, the initial ones first."""
        return self._space.states.astype(np.int64)

    @property
    def theta(self) -> np.ndarray:
        """The current parameters."""
        return np.ones(self.theta_dim) if self._theta is None else self._theta.copy()

    @property
    def weight_formula(self) -> str | None:
        """The text that gives the rates, if any. Setting it replaces a ``weight_callback``."""
        return self._rule.text if isinstance(self._rule, Formula) else None

    @weight_formula.setter
    def weight_formula(self, text: str | None) -> None:
        self._use(_rule(text, None))

    @property
    def weight_callback(self) -> WeightCallback | None:
        """The function that gives the rates, if any. Setting it replaces a ``weight_formula``."""
        return None if isinstance(self._rule, Formula) else self._rule

    @weight_callback.setter
    def weight_callback(self, function: WeightCallback | None) -> None:
        self._use(_rule(None, function))

    def update_weights(
        self,
        theta: Sequence[float] | np.ndarray,
        *,
        weight_formula: str | None = None,
        weight_callback: WeightCallback | None = None,
    ) -> None:
        """Set the parameters and, if one is given, the rule for the rates. A refusal changes nothing.

        Args:
            theta: a value for each parameter.
            weight_formula: text that gives the rates from now on.
            weight_callback: a function of ``(theta, coefficients)`` that does so.
        """
        graph = self._with_rule(weight_formula, weight_callback)
        vector = np.array(as_numbers("the parameters", theta), ndmin=1)
        if vector.shape != (graph.theta_dim,) or not np.isfinite(vector).all():
            raise InputError(
                f"the graph takes {graph.theta_dim} finite parameters, not {theta!r:.80}; "
                "if some coefficients are spare, pass theta_dim to Graph"
            )
        graph._weights.checked_rates(vector)
        if graph is not self:
            self._use(graph._rule)
        self._theta = vector
        self._forget("_rates", "_occupancy")

    def expectation(self, rewards: Rewards = None) -> Any:
        """Return the mean, or one for each row of ``rewards``."""
        return self.moments(1, rewards)[..., 0][()]

    def variance(self, rewards: Rewards = None) -> Any:
        """Return the variance, or one for each row of ``rewards``."""
        moments = self.moments(2, rewards)
        return moments[..., 1] - moments[..., 0] ** 2

    def moments(self, power: int, rewards: Rewards = None) -> np.ndarray:
        """Return the raw moments of the time or ``rewards``, first to ``power``, on the last axis."""
        return self._occupancy.moments(self._rewards(rewards), whole_number("power", power))

    def covariance(self, rewards: Rewards, other: Rewards = None) -> Any:
        """Return the covariances among the rows of ``rewards``, or between them and those of ``other``."""
        first = self._rewards(rewards)
        second = first if other is None else self._rewards(other)
        rows = np.atleast_2d(first)
        matrix = self._occupancy.covariance(rows, rows if other is None else np.atleast_2d(second))
        return matrix.reshape(first.shape[:-1] + second.shape[:-1])[()]

    def log_pdf(self, times: Any, rewards: Rewards = None) -> Any:
        """Return the log density at ``times``. Total ``rewards`` can be exactly 0, with chance ``cdf(0)``."""
        log_density = functools.partial(self._one(rewards).log_density, self.theta[None])
        return at_times(lambda t: log_density(t)[0], times, before_zero=-np.inf, at_infinity=-np.inf)

    def pdf(self, times: Any, rewards: Rewards = None) -> Any:
        """Return the density at ``times``, of the time or of the total of one row of ``rewards``."""
        return np.exp(self.log_pdf(times, rewards))

    def cdf(self, times: Any, rewards: Rewards = None) -> Any:
        """Return the chance that the time, or the total of one row of ``rewards``, is at most ``times``."""
        cdf = functools.partial(self._one(rewards).cdf, self.theta[None])
        return at_times(lambda t: cdf(t)[0], times, before_zero=0.0, at_infinity=1.0)

    def pmf(self, counts: Any, rewards: Rewards = None, *, mutation_rate: float) -> Any:
        """Return the chances of these ``counts`` of mutations, at ``mutation_rate`` a unit of ``rewards``."""
        distribution = self._one(rewards, positive_number("mutation_rate", mutation_rate))

        def masses(values: np.ndarray) -> np.ndarray:
            return np.exp(distribution.log_density(self.theta[None], np.floor(values))[0]) * (values % 1 == 0)

        return at_times(masses, counts, before_zero=0.0, at_infinity=0.0)

    def sample(
        self,
        size: int,
        rewards: Rewards = None,
        *,
        mutation_rate: float | None = None,
        random_seed: int | None = None,
    ) -> np.ndarray:
        """Return draws of the time or the reward or, given a ``mutation_rate``, of the mutations on it.

        Args:
            size: the number of draws.
            rewards: what each state earns. Several rows give a column each, from the same path.
            mutation_rate: mutations for each unit of reward.
            random_seed: the seed of the draws.
        """
        size, table = whole_number("size", size), self._rewards(rewards, signed=mutation_rate is None)
        rate = None if mutation_rate is None else positive_number("mutation_rate", mutation_rate)
        rng = np.random.default_rng(resolve_seed(random_seed))
        totals = simulate(self._space, self._rates, np.atleast_2d(table), size, rng)
        totals = totals.reshape(size, *table.shape[:-1])
        return totals if rate is None else rng.poisson(rate * totals)

    def likelihood(
        self, observed: Any, rewards: Rewards = None, *, mutation_rate: float | None = None
    ) -> Likelihood:
        """Return the function from parameters to the log-likelihood of observations, and its gradient.

        Args:
            observed: times, rewards or counts; a column for each row of ``rewards``, with NaN where missing.
            rewards: what each state earns in a unit of time; by default 1.
            mutation_rate: mutations for each unit of reward, if the observations are counts of them.
        """
        return self._observations(observed, rewards, mutation_rate).likelihood()

    def method_of_moments(
        self, observed: Any, rewards: Rewards = None, *, mutation_rate: float | None = None, **options: Any
    ) -> np.ndarray:
        """Return the positive parameters that best match the observed moments.

        Args:
            observed: times, rewards or counts; a column for each row of ``rewards``, with NaN where missing.
            rewards: what each state earns in a unit of time; by default 1.
            mutation_rate: mutations for each unit of reward, if the observations are counts of them.
            options: ``fixed`` and ``tied``, as in ``tsneural.svgd``.
        """
        return fitting.match_moments(
            self._observations(observed, rewards, mutation_rate), self.theta, **options
        )

    def svgd(
        self,
        observed: Any,
        *,
        rewards: Rewards = None,
        mutation_rate: float | None = None,
        weight_formula: str | None = None,
        weight_callback: WeightCallback | None = None,
        theta_init: Any = None,
        positive_params: bool = True,
        **options: Any,
    ) -> Posterior:
        """Return the ``Posterior`` of the parameters. The graph does not change.

        Args:
            observed: times, rewards or counts; a column for each row of ``rewards``, with NaN where missing.
            rewards: what each state earns in a unit of time; by default 1.
            mutation_rate: mutations for each unit of reward, if the observations are counts of them.
            weight_formula: text that gives the rates, for this fit alone.
            weight_callback: a function that gives the rates, for this fit alone.
            theta_init: where to start. By default the fit finds its own start.
            positive_params: whether to keep the parameters above zero.
            options: keywords of ``tsneural.svgd``, such as ``prior`` and ``random_seed``.
        """
        graph = self._with_rule(weight_formula, weight_callback)
        likelihood = graph.likelihood(observed, rewards, mutation_rate=mutation_rate)
        return fitting.posterior(likelihood, graph.theta, theta_init, positive_params, **options)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the states from left to right with the current rates, on ``ax`` or on a new figure."""
        from tsneural.phasetype.graphs.plots import plot_graph

        return plot_graph(self._space, self._rates, ax)

    def _use(self, rule: Formula | WeightCallback | None) -> None:
        available = self._space.coefficients.shape[1]
        theta_dim = self._theta_dim or (rule.num_parameters if isinstance(rule, Formula) else available)
        needed = rule.num_coefficients if isinstance(rule, Formula) else theta_dim if rule is None else 0
        if needed > available:
            raise InputError(
                f"the rates need {needed} coefficients, but the callback's edges have {available}"
            )
        if isinstance(rule, Formula) and rule.num_parameters > theta_dim:
            raise InputError(
                f"the weight formula uses t{rule.num_parameters - 1}, but theta_dim is {theta_dim}"
            )
        self._rule, self.theta_dim = rule, theta_dim
        self._chains: dict[bytes, Chain] = {}
        if self._theta is not None and len(self._theta) != theta_dim:
            self._theta = None
        self._forget("_weights", "_rates", "_occupancy")

    def _with_rule(self, formula: str | None, callback: WeightCallback | None) -> Graph:
        if formula is None and callback is None:
            return self
        graph = copy.copy(self)
        graph._use(_rule(formula, callback))
        return graph

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)

    @functools.cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of coefficients, and each edge's row."""
        coefficients, rows = self._space.coefficients, np.zeros(self.num_edges, int)
        for i, column in enumerate(coefficients.T):
            values, ranks = np.unique(column, return_inverse=True)
            rows = np.unique(rows * len(values) + ranks, return_inverse=True)[1] if i else ranks
        distinct = np.empty((rows.max() + 1, coefficients.shape[1]))
        distinct[rows] = coefficients
        return distinct, rows

    @functools.cached_property
    def _jumps(self) -> np.ndarray:
        return jumps_to_absorption(self._space)

    @functools.cached_property
    def _weights(self) -> EdgeRates:
        return EdgeRates(self._distinct[0], self._rule, self.theta_dim)

    @functools.cached_property
    def _rates(self) -> np.ndarray:
        """Each edge's rate, refused if the process could then run for ever."""
        space, rates = self._space, self._weights.checked_rates(self.theta)[self._distinct[1]]
        if rates.all() and (space.sources < space.targets).all():
            return rates
        is_absorbing = self._jumps == 0
        if not rates.all():
            sources, targets = space.sources[rates > 0], space.targets[rates > 0]
            is_reached = jumps_from(space.start > 0, sources, targets) >= 0
            for state in space.states[is_reached & (jumps_from(is_absorbing, targets, sources) < 0)][:1]:
                raise InputError(
                    f"at parameters {self.theta.tolist()} zero rates keep state {state.tolist()} from ever "
                    "being absorbed; make them positive, or return no transitions from a final state"
                )
        return rates

    @functools.cached_property
    def _occupancy(self) -> Occupancy:
        from tsneural.phasetype.numerics.moments import Occupancy

        return Occupancy(self._space.start, self._space.sources, self._space.targets, self._rates)

    def _rewards(self, rewards: Rewards, *, signed: bool = True) -> np.ndarray:
        if rewards is None:
            return np.ones(self.num_states)
        if callable(rewards):
            rewards = as_numbers("rewards", [rewards(state) for state in self.states()]).T
        table = as_numbers("rewards", rewards)
        if table.ndim not in (1, 2) or table.shape[-1] != self.num_states or not table.size:
            raise InputError(
                f"rewards need a value for each of the {self.num_states} states, or rows of such values as "
                f"in graph.states().T, but their shape is {table.shape}"
            )
        if not np.isfinite(table).all() or (not signed and table.min() < 0):
            raise InputError("rewards must be finite and, for a distribution, 0 or more")
        return table

    def _distribution(self, rewards: np.ndarray, mutation_rate: float | None) -> Distribution:
        if not rewards[self._jumps > 0].any():
            raise InputError(
                "a reward is zero in every state before absorption, so it has no distribution; "
                "leave it out, as with graph.states().T[:-1]"
            )
        if (key := rewards.tobytes()) not in self._chains:
            if len(self._chains) >= MAX_CACHED_CHAINS:
                self._chains.clear()
            self._chains[key] = lump(
                self._space, self._jumps, self._distinct[1], self._weights.features(), rewards
            )
        return Distribution(self._chains[key], self._weights, mutation_rate)

    def _one(self, rewards: Rewards, mutation_rate: float | None = None) -> Distribution:
        table = self._rewards(rewards, signed=False)
        if table.ndim > 1:
            raise InputError(f"a distribution is of one reward, but {len(table)} rows were given; choose one")
        _ = self._rates  # refuses unusable parameters
        return self._distribution(table, mutation_rate)

    def _observations(self, observed: Any, rewards: Rewards, mutation_rate: float | None) -> Observations:
        rate = None if mutation_rate is None else positive_number("mutation_rate", mutation_rate)
        rows = np.atleast_2d(self._rewards(rewards, signed=False))
        return Observations([self._distribution(row, rate) for row in rows], observed)


def _rule(formula: str | None, callback: WeightCallback | None) -> Formula | WeightCallback | None:
    if callback is not None and (formula is not None or not callable(callback)):
        raise InputError("give either weight_formula, as text, or weight_callback(theta, coefficients)")
    return callback if formula is None else Formula(formula)
