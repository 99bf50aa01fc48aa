"""``infer_size_history``: from a tree sequence that Mainspring dated to the posterior of Ne(t)."""

import tskit

from tsneural.arg.network import Mainspring, resolve_model
from tsneural.arg.record import Record
from tsneural.arg.sizes.history import NUM_DRAWS, SizeHistory, draw_size_history
from tsneural.arg.stored import recorded_weights, up_to_date
from tsneural.data import load_trees
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.nn.devices import Device
from tsneural.seeds import resolve_seed

MAX_DRAWS = 1_000_000


def infer_size_history(
    ts: tskit.TreeSequence | PathLike,
    *,
    num_draws: int = NUM_DRAWS,
    model: Mainspring | PathLike | None = None,
    device: Device | None = None,
    random_seed: int | None = None,
) -> SizeHistory:
    """Draw the effective population size through time, given a genealogy.

    Trees that other weights or another version of Mainspring made are first inferred again.

    Args:
        ts: a tree sequence from ``infer_arg``, or its path. It may since have been cut or simplified.
        num_draws: the number of histories to draw.
        model: a ``Mainspring`` or a weights file. By default, the file that the provenance names if it
            is still there, and otherwise the shipped weights.
        device: the torch device on which the networks run. By default, the CPU.
        random_seed: the seed of the draws. By default one is drawn, and recorded in the result.

    Returns:
        A ``SizeHistory``, in diploid individuals and generations ago.

    Example:
        >>> history = tsneural.infer_size_history("chr20.trees", random_seed=1)
        >>> history.quantiles([0.05, 0.5, 0.95], times=[1000, 10_000])
    """
    if whole_number("num_draws", num_draws) > MAX_DRAWS:
        raise InputError(f"num_draws is over the limit of {MAX_DRAWS:,}")
    random_seed = resolve_seed(random_seed)
    ts = load_trees(ts)
    Record.of(ts).require_dates()
    if ts.num_samples < 2 or ts.num_edges == 0 or ts.time_units != "generations":
        raise InputError("a size history needs trees of two or more samples, with times in generations")
    network = resolve_model(recorded_weights(ts) if model is None else model, device)
    return draw_size_history(up_to_date(ts, network), network.sizes, random_seed, num_draws)
