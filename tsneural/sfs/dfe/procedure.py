"""``fit_dfe``: from the user's arguments to a checked distribution of fitness effects."""

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from tsneural.data import Observed, load_observed
from tsneural.data.spectra.repair import without_rare
from tsneural.errors import InputError, positive_number
from tsneural.sfs.dfe.background import Background
from tsneural.sfs.dfe.cache import Caches
from tsneural.sfs.dfe.distributions import LETHAL, family_named
from tsneural.sfs.dfe.mixture import BENEFICIAL, CORRELATION, DOMINANCE, NEUTRAL, EffectMixture, Parts
from tsneural.sfs.dfe.result import DfeFit
from tsneural.sfs.dfe.source import DfeSource
from tsneural.sfs.fitting import Fit
from tsneural.sfs.fitting.objective import MISID, MISID_GUESS, Objective
from tsneural.sfs.fitting.procedure import fit_objective

STARTS_PER_PARAMETER = 3
MAX_EXCESS = 1.5  # of the sites, over the most that any DFE could give
ODD_EXCESS = 1.1  # over those of neutral mutations
MAX_DEFICIT = 3.0  # under those of lethal ones


def fit_dfe(
    demography: Any,
    data: Any,
    *,
    uL: float | None = None,
    distribution: str = "gamma",
    bins: Sequence[float] | None = None,
    neutral: bool = False,
    beneficial: bool = False,
    h: float | None = None,
    fit_dominance: bool = False,
    correlated: bool = False,
    reference_size: float | None = None,
    fixed: Mapping[str, float] | None = None,
    fit_ancestral_misid: bool | None = None,
    bootstraps: Any = None,
    pop_ids: Sequence[str] | None = None,
    projection: Any = None,
    num_starts: int | None = None,
    random_seed: int | None = None,
    progress: bool = False,
    num_threads: int | None = None,
    executor: Executor | None = None,
) -> DfeFit:
    """Fit the distribution of fitness effects of new mutations to the spectrum of selected sites.

    Genotypes have fitness 1, 1 - 2hs and 1 - 2s, so a harmful s is positive.

    Args:
        demography: the ``Fit`` of a model to neutral sites, whose uncertainty then widens the errors; or a
            graph, its file or a ``Model``, taken as exact; or an earlier DFE, to use its spectra again.
        data: the selected sites: a ``Spectrum``, a spectrum file or the result of ``build_sfs``.
        uL: mutation rate per base and generation, times the length of the selected sites in bases.
        distribution: of deleterious effects: "gamma", "lognormal", "exponential" or "discrete".
        bins: the edges of a discrete distribution, in 2Ns; by default 0.1, 1, 10 and 100.
        neutral: also fit ``p_neutral``, a share of mutations with no effect.
        beneficial: also fit ``p_beneficial``, a share with the advantage ``s_beneficial``.
        h: the dominance, from 0 (recessive) to 1; 0.5 by default.
        fit_dominance: fit ``h`` too.
        correlated: for two demes, fit the ``correlation`` of a mutation's effects in them. Otherwise it has
            one effect everywhere, and the correlation is held at 1.
        reference_size: the N of 2Ns, in individuals. By default it is the root's size, as in dadi and
            moments, and as uncertain as that is.
        fixed: values at which to hold parameters, by name; a scale is in s.
        fit_ancestral_misid: also fit ``p_misid``, the share of sites whose ancestral state is wrong; by
            default if the demography's fit did.
        bootstraps: a folder or list of resampled spectra. Errors allow for linkage with these, or if the
            data have blocks.
        pop_ids: the demes to use, in order; or names for the axes of a spectrum that has none.
        projection: genomes to project each deme down to.
        num_starts: by default three for each free parameter.
        random_seed: by default one is drawn, and recorded in the result.
        progress: show progress bars.
        num_threads: local threads that solve spectra; by default all cores. The result is the same.
        executor: any ``concurrent.futures.Executor``, in place of those threads.

    Returns:
        A ``Fit`` that also has ``scale``, ``mean`` and ``share``. Its ``summary()`` says what is amiss.

    Example:
        >>> neutral = tsneural.fit(model, "synonymous.fs", uL=0.15)
        >>> dfe = tsneural.fit_dfe(neutral, "missense.fs", uL=0.34, distribution="gamma")
    """
    if uL is None:
        raise InputError(
            "a DFE needs uL, the mutation rate times the length of the selected sites (not of the neutral "
            "ones), since strongly selected mutations show only by their absence"
        )
    uL, fixed = positive_number("uL", uL), _held(fixed, h, fit_dominance)
    if reference_size is not None:
        reference_size = positive_number("reference_size", reference_size)
    observed = load_observed(data, pop_ids=pop_ids, projection=projection)
    caches = _caches(demography, observed)
    background = caches.background
    observed = _masked_like(background.fit, observed)
    if correlated or CORRELATION in fixed:
        background.second_lineage()
    elif background.is_pair:
        fixed[CORRELATION] = 1.0  # so that a ratio test knows how this model is nested
    if fit_ancestral_misid is None:
        fit_ancestral_misid = _had_misid(background.fit) and not observed.folded
    family = family_named(
        distribution,
        bins,
        reference_size=reference_size or background.root_size,
        effective_size=background.effective_size,
    )
    parts = Parts(
        bool(neutral or NEUTRAL in fixed), bool(beneficial or BENEFICIAL in fixed), background.is_pair
    )
    mixture = EffectMixture(family, parts, background.effective_size)
    source = DfeSource(mixture, caches, fixed.get(DOMINANCE), shared=fixed.get(CORRELATION) == 1)
    misid = MISID_GUESS if fit_ancestral_misid or MISID in fixed else None
    objective = Objective(source, observed, uL=uL * observed.retained_fraction, misid=misid, fixed=fixed)
    caches.parallel = {"executor": executor, "num_threads": num_threads, "progress": progress}
    try:
        notes = list(_notes_on_scale(source, objective, uL))
        result = fit_objective(
            functools.partial(DfeFit, reference_size=reference_size),
            objective,
            bootstraps=bootstraps,
            num_starts=STARTS_PER_PARAMETER * max(len(objective.free), 1)
            if num_starts is None
            else num_starts,
            random_seed=random_seed,
            num_threads=1,  # a start takes milliseconds, and holds the GIL
        )
    finally:
        caches.parallel = {"num_threads": num_threads}  # the result outlives the executor
    result.notes += notes
    return result


def _held(fixed: Mapping[str, float] | None, h: float | None, fit_dominance: bool) -> dict[str, float]:
    if fixed is not None and not isinstance(fixed, Mapping):
        raise InputError("fixed must map parameter names to values, such as {'shape': 0.2}")
    fixed = dict(fixed or {})
    if (h is not None) + (DOMINANCE in fixed) + bool(fit_dominance) > 1:
        raise InputError("give h once, or fit it with fit_dominance, but not both")
    if not fit_dominance:
        h = fixed.setdefault(DOMINANCE, 0.5 if h is None else h)
        if isinstance(h, bool) or not isinstance(h, numbers.Real) or not 0 <= float(h) <= 1:
            raise InputError(f"the dominance h of a DFE must lie between 0 and 1, not {h!r}")
    return fixed


def _caches(demography: Any, observed: Observed) -> Caches:
    if not isinstance(demography, DfeFit):
        return Caches(Background(demography, observed))
    background = demography.source.background
    if background.sampled_like(observed):
        return demography.source.caches
    return Caches(Background(background.fit or background.graph, observed))


def _had_misid(neutral: Fit | None) -> bool:
    return neutral is not None and MISID not in neutral.model.names and neutral.values.get(MISID, 0) > 0


def _masked_like(neutral: Fit | None, observed: Observed) -> Observed:
    """Selection piles sites on the rarest counts, which can hide what a frequency filter took from them."""
    if neutral is None or neutral.data.sample_sizes != observed.sample_sizes:
        return observed
    sign = "the neutral sites show a frequency filter"
    return load_observed(without_rare(observed, "the data", neutral.data.min_allele_count, sign))


def _notes_on_scale(source: DfeSource, objective: Objective, uL: float) -> Iterator[str]:
    """Refuse a uL that no DFE can meet, and remark on one that looks like a slip."""
    likelihood, cache, neutral = objective.likelihood, source.cache, source.background.fit
    totals = uL * objective.data.retained_fraction * likelihood.visible(cache.shared).sum(axis=-1)
    excess = likelihood.total / totals[0, cache.effects.zero]
    finding = f"the data have {excess:.3g} times as many sites as neutral mutations would give at this uL"
    if likelihood.total > MAX_EXCESS * totals.max():
        raise InputError(
            f"{finding}; check uL, that the demography's sizes are absolute, and that only selected "
            "sites count"
        )
    lethal = (totals @ cache.effects.weights(min(LETHAL, cache.effects.nodes[-1]))).min()
    if MAX_DEFICIT * (likelihood.total + 3) < lethal:
        raise InputError(
            f"the data have {likelihood.total:,.0f} sites, and even lethal mutations would leave "
            f"{lethal:,.0f}; check that uL is the mutation rate times the length, that the demography's "
            "sizes are absolute, and that h is not too low"
        )
    if excess > ODD_EXCESS:
        yield f"{finding}; check uL"
    if neutral and abs(uL / neutral.uL - 1) < 1e-6:
        yield "uL is the same as the neutral sites'; give that of the selected ones, often 2.3 times more"
