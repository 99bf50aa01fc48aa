"""The search among models: from the best named ones, go to a better neighbour for as long as there is one.

Each neighbour first gets a few steps of a climb, on a small projection if the spectrum is large. Only those
that then promise to matter are fitted in full. At the end, each feature of the best model is challenged by
the best model that lacks it.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tsneural.sfs.choice.contest import Contest
from tsneural.sfs.choice.features import GENE_FLOW, Claim, features
from tsneural.sfs.choice.moves import neighbours
from tsneural.sfs.choice.outline import Outline
from tsneural.sfs.choice.ranking import PLAUSIBLE, by_aic, common_inflation, in_order
from tsneural.sfs.choice.tryouts import Entry, Named, Tryout

# By the number of demes: descents from different named models; the steps of a neighbour's first climb; and
# the models behind the leader whose neighbours are tried too.
NUM_LINES = {1: 3, 2: 2, 3: 1}
SCOUTING_STEPS = {1: 30, 2: 12, 3: 6}
NUM_RUNNERS_UP = {1: 2, 2: 1, 3: 0}
GLANCE, NUM_PURSUED = 3, 10  # the steps that every larger neighbour gets, and how many then get the rest
NUM_PROMOTED, NUM_RETRIED = 3, 8  # of a model's neighbours: fitted in full, and tried again on the next model
LEAST_GAIN, LEAST_GAIN_BY_ADDING = 0.05, 1.0  # in delta
# A rival is not followed up from further behind than this, in delta; nor are three demes without gene flow.
MAX_GAP, MAX_ISOLATION_GAP = 30.0, 200.0

Moves = Mapping[tuple, Outline]  # by label


class Scout(NamedTuple):
    """A neighbour after its first climb, and its delta from the model that it came from."""

    delta: float
    values: Named


class Descent:
    """``entries`` holds every model that has been fitted in full."""

    def __init__(self, contest: Contest, named: list[Entry], max_parameters: int) -> None:
        self._contest, self._max_parameters = contest, max_parameters
        self._num_demes = contest.problem.observed.values.ndim
        self._entries = {entry.outline.key: entry for entry in named}
        self._expanded: set[tuple[tuple, Claim]] = set()  # a model, and any feature that was barred
        self._restarted: set[tuple] = set()

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def run(self) -> None:
        for start in by_aic(self.entries)[: NUM_LINES[self._num_demes]]:
            self._descend(start)
        # Gene flow counts as shown only if the best model without it has had the same chance to improve.
        if self._num_demes > 1:
            self._challenge((GENE_FLOW,), math.inf if self._num_demes < 3 else MAX_ISOLATION_GAP)
        challenged: set[Claim] = {(GENE_FLOW,)}
        while not self._contest.was_cut:
            best = in_order(self.entries)[0]
            waiting = [best, *by_aic(self.entries)[: 1 + NUM_RUNNERS_UP[self._num_demes]]]
            if waiting := [entry for entry in waiting if (entry.outline.key, ()) not in self._expanded]:
                self._descend(waiting[0])
            elif best.outline.key not in self._restarted:
                self._restart(best)
            elif claims := [claim for claim in features(best.outline) if claim not in challenged]:
                challenged.add(claims[0])
                self._challenge(claims[0], MAX_GAP)
            else:
                return

    def _challenge(self, claim: Claim, max_gap: float) -> None:
        """Improve the best model that lacks a feature, unless that is hopeless or is plausible already."""
        leaders, inflation = by_aic(self.entries), common_inflation(self.entries)
        if rival := next((entry for entry in leaders if claim not in features(entry.outline)), None):
            gap = (rival.aic(inflation) - leaders[0].aic(inflation)) / inflation
            if gap < max_gap and (gap > PLAUSIBLE or claim == (GENE_FLOW,)):
                self._descend(rival, barred=claim)

    def _descend(self, entry: Entry, barred: Claim = ()) -> None:
        """Follow improvements. The moves that helped one model are tried on the next before all the rest."""
        promising: Collection[tuple] = ()
        while not self._contest.was_cut and (promising or (entry.outline.key, barred) not in self._expanded):
            if not promising:
                self._expanded.add((entry.outline.key, barred))
            # Additions are dear to try, and the rival of a lesser feature has had them from its parent.
            most = self._max_parameters if barred in ((), (GENE_FLOW,)) else entry.num_parameters
            moves = {
                label: outline
                for label, outline in neighbours(entry.outline)
                if (not promising or label in promising)
                and self._count(outline) <= most
                and barred not in features(outline)
            }
            better, helped = self._step(entry, moves, is_complete=not promising)
            entry, promising = better or entry, helped if better else ()
            leader = by_aic(self.entries)[0]
            status = f"log-likelihood {leader.log_likelihood:.1f} with {leader.num_parameters} parameters"
            self._contest.bar.set_postfix_str(status, refresh=False)

    def _step(self, parent: Entry, moves: Moves, *, is_complete: bool) -> tuple[Entry | None, list[tuple]]:
        """Return the best neighbour if it beats its parent, and the labels of others that promised to."""
        inflation = common_inflation(self.entries)

        def delta(entry: Entry) -> float:
            return (entry.aic(inflation) - parent.aic(inflation)) / inflation

        def improves(entry: Entry) -> bool:
            least = LEAST_GAIN_BY_ADDING if entry.num_parameters > parent.num_parameters else LEAST_GAIN
            return delta(entry) < -least

        known = [self._entries[outline.key] for outline in moves.values() if outline.key in self._entries]
        # A known model is tried again only if it did so badly that it may have missed its optimum.
        settled = {entry.outline.key for entry in known if delta(entry) < PLAUSIBLE}
        moves = {label: outline for label, outline in moves.items() if outline.key not in settled}
        scouts = self._scouted(parent, moves, inflation)
        hopeful = [label for label, scout in scouts.items() if scout.delta < 1]
        chosen = [(moves[label], scouts[label]) for label in hopeful[:NUM_PROMOTED]]
        found = known + self._promoted(parent, chosen, inflation)
        if is_complete and not any(map(improves, found)):
            # At the end of a descent, the simpler and the different neighbours show what the data leave open.
            rivals = [
                (moves[label], scout)
                for label, scout in scouts.items()
                if label not in hopeful[:NUM_PROMOTED] and scout.delta < self._reach(moves[label], parent)
            ]
            found += self._promoted(parent, rivals, inflation)
        best = min(filter(improves, found), key=delta, default=None)
        others = [label for label in hopeful if not best or moves[label].key != best.outline.key]
        return best, others[:NUM_RETRIED]

    def _reach(self, neighbour: Outline, parent: Entry) -> float:
        """Return the delta up to which a neighbour tells something of its parent's features."""
        if self._extra(neighbour, parent) > 0:
            return 0
        return MAX_GAP if set(features(parent.outline)) - set(features(neighbour)) else PLAUSIBLE

    def _promoted(self, parent: Entry, chosen: list[tuple[Outline, Scout]], inflation: float) -> list[Entry]:
        """Fit scouts in full. Of those that are the same model, the first stands for all."""
        tryouts: dict[tuple, Tryout] = {}
        for outline, scout in chosen:
            starts = [scout.values]
            if self._contest.is_projected:
                starts.append(outline.values)  # a projection is blind to what only rare alleles show
            floor = parent.log_likelihood + inflation * (self._extra(outline, parent) - PLAUSIBLE / 2)
            tryout = Tryout("", outline, starts, floor=floor, inflation=inflation, judged=True)
            tryouts.setdefault(outline.key, tryout)
        return self._record(self._contest.fitted(list(tryouts.values())))

    def _scouted(self, parent: Entry, moves: Moves, inflation: float) -> dict[tuple, Scout]:
        """Return each move's rough fit, from the lowest delta up."""
        contest, base = self._contest, parent
        if contest.is_projected and moves:
            tryout = Tryout("", parent.recipe, [parent.values], inflation=inflation)
            base = contest.fitted([tryout], rough=True)[0] or parent
            moves = {
                label: outline
                for label, outline in neighbours(base.outline)
                if label in moves and outline.key == moves[label].key
            }
        extras = {label: self._extra(outline, parent) for label, outline in moves.items()}
        steps, scouts = SCOUTING_STEPS[self._num_demes], dict[tuple, Scout]()

        def climb_on(counts: Mapping[tuple, int]) -> None:
            tryouts = []
            for label, count in counts.items():
                start = scouts[label].values if label in scouts else moves[label].values
                floor = base.log_likelihood + inflation * (
                    extras[label] - PLAUSIBLE / 2 * (extras[label] <= 0)
                )
                tryouts.append(
                    Tryout("", moves[label], [start], floor=floor, max_iterations=count, inflation=inflation)
                )
            for label, entry in zip(counts, contest.fitted(tryouts, rough=True), strict=True):
                if entry:
                    gain = (entry.log_likelihood - base.log_likelihood) / inflation
                    scouts[label] = Scout(2 * (extras[label] - gain), entry.values)

        climb_on({label: GLANCE if extra > 0 else steps for label, extra in extras.items()})
        larger = [label for label in scouts if extras[label] > 0]
        larger.sort(key=lambda label: scouts[label].delta - 2 * extras[label])
        climb_on(dict.fromkeys(larger[:NUM_PURSUED], steps))
        return dict(sorted(scouts.items(), key=lambda item: item[1].delta))

    def _restart(self, entry: Entry) -> None:
        key = entry.outline.key
        self._restarted.add(key)
        self._entries[key] = self._contest.restarted(entry)
        if self._entries[key].log_likelihood > entry.log_likelihood + entry.inflation:
            self._expanded.discard((key, ()))

    def _record(self, fits: Iterable[Entry | None]) -> list[Entry]:
        recorded = []
        for entry in filter(None, fits):
            key = entry.outline.key
            if key in self._entries:
                self._entries[key] = self._entries[key].joined(entry)
            else:
                self._entries[key] = dataclasses.replace(entry, name=f"model_{len(self._entries) + 1}")
            recorded.append(self._entries[key])
        return recorded

    def _count(self, outline: Outline) -> int:
        return outline.num_parameters + (self._contest.problem.misid is not None)

    def _extra(self, outline: Outline, parent: Entry) -> int:
        return self._count(outline) - parent.num_parameters
