"""The posterior of the population size through time, from tree sequences that Mainspring dated."""

import numpy as np
import tskit

from tsneural.arg.record import Record
from tsneural.arg.sizes.decoder import MIN_AMOUNT, SizeDecoder
from tsneural.arg.sizes.recent import with_recent_sizes
from tsneural.arg.sizes.summary import Tally, summarise, tally_trees
from tsneural.errors import InputError
from tsneural.inference.size_history import NUM_DRAWS, SizeHistory


def draw_size_history(
    ts: tskit.TreeSequence, decoder: SizeDecoder, random_seed: int, num_draws: int = NUM_DRAWS
) -> SizeHistory:
    """Draw from the decoder that goes with the method that made ``ts``."""
    return draw_from_tally(tally_trees(ts), decoder, random_seed, num_draws, Record.of(ts).ploidy)


def draw_from_tally(
    tally: Tally, decoder: SizeDecoder, random_seed: int, num_draws: int, ploidy: float
) -> SizeHistory:
    """Draw sizes in individuals of this ``ploidy``. The decoder's own are diploid."""
    summary, time_unit = summarise(tally)
    if summary.amount < MIN_AMOUNT:
        raise InputError(
            f"two haplotypes differ at only {summary.amount:.0f} sites on average, and a size history needs "
            f"{MIN_AMOUNT}; give a longer region"
        )
    rng, ratio = np.random.default_rng(random_seed), np.exp(summary.setting[1])
    times, log_sizes = with_recent_sizes(
        decoder.draw(summary, num_draws, rng), tally.rare, ratio, time_unit, rng
    )
    return SizeHistory(times * time_unit, np.exp(log_sizes) * time_unit * 2 / ploidy, random_seed, ploidy)
