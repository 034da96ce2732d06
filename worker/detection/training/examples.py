"""The ranker's examples: rows drawn from all training samples, and what is known of each.

Most events never get a label. One that has none counts as genuine by the share of chargebacks that
come sooner than its age. Frauds of that age are known in the same share, so the odds of fraud are
right at every age, and the trees have nothing to gain by telling the dates apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from worker.arrays import Bools, Floats, Ints, Records
from worker.detection.features.matrix import Rows, joined
from worker.detection.state.training_sample import Sample, is_last_copy
from worker.detection.training.verdicts import unsound_verdicts
from worker.native.jit import kernel
from worker.times import DAY

LEAST_FRAUDS, _MOST_FRAUDS = 6, 20_000
_CHARGED_BACK_SHARE = 0.1
"""With fewer of its frauds charged back, a deployment learns as from verdicts alone."""
_LEAST_OTHERS, _OTHERS_PER_FRAUD, _MOST_OTHERS = 12_000, 5, 54_000
_LATEST_CHARGEBACKS = 2000
_HALF_LIFE_S = 30 * DAY

_FACTS = np.dtype(
    [
        *((name, "f8") for name in ("age_s", "priority", "importance", "chance")),
        *((name, "f4") for name in ("risk", "unaided_risk", "label_delay_s")),
        *((name, "?") for name in ("flagged", "fraud", "charged_back")),
        ("verdict", "i1"),
        ("part", "i4"),
        ("row", "i8"),
    ],
    align=True,
)


@dataclass(frozen=True)
class Examples:
    """Each array has a value for each of `rows`."""

    rows: Rows
    fraud: Bools
    events: Floats
    """How many events the row stands for: 1 over its chance of being drawn."""
    reported: Floats
    """The share of chargebacks that come within the event's age."""
    reviewed: Bools
    age_s: Floats
    has_chargebacks: bool
    unsound_verdicts: int

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def frauds(self) -> int:
        return int(np.count_nonzero(self.fraud))

    @property
    def known(self) -> Floats:
        """The chance that each event would be known as a fraud by now, if it were one."""
        return np.where(self.reviewed, 1.0, self.reported)

    @property
    def fraud_share(self) -> float:
        weights = self.weights
        return float(weights[self.fraud].sum() / max(weights.sum(), 1))

    @property
    def weights(self) -> Floats:
        """How many events of known outcome each row stands for."""
        return self.events * np.where(self.fraud, 1.0, self.known)

    def take(self, chosen: Ints | Bools) -> Self:
        columns = ("fraud", "events", "reported", "reviewed", "age_s")
        taken = {name: getattr(self, name)[chosen] for name in columns}
        return replace(self, rows=self.rows.take(chosen), **taken)

    def without_features(self) -> Self:
        """Keep only the rows' META, so that `take` has little to copy."""
        meta, built_in, custom = self.rows.parts
        return replace(self, rows=Rows(meta, built_in[:, :0], custom[:, :0], ()))


def draw_examples(samples: Sequence[Sample], horizon_s: float) -> Examples:
    """Draw the frauds, and a number of other rows that grows with them."""
    facts = _facts(samples, horizon_s)
    unsound = unsound_verdicts(facts)
    facts["fraud"][unsound], facts["verdict"][unsound] = facts["charged_back"][unsound], 0
    enough = max(LEAST_FRAUDS, _CHARGED_BACK_SHARE * np.count_nonzero(facts["fraud"]))
    has_chargebacks = bool(np.count_nonzero(facts["charged_back"]) >= enough)
    fraud, reviewed = facts["fraud"].copy(), facts["verdict"] != 0
    reported = _reported_by_age(facts) if has_chargebacks else np.where(unsound, 0.0, 1.0)
    is_young = (reported == 0) & ~reviewed
    frauds = _thinned(facts, np.flatnonzero(fraud), _MOST_FRAUDS)
    wanted = min(max(_OTHERS_PER_FRAUD * len(frauds), _LEAST_OTHERS), _MOST_OTHERS)
    # Young rows serve for calibration, and must leave room for those that can be trained on.
    mature = _thinned(facts, np.flatnonzero(~fraud & ~is_young), wanted)
    young = _thinned(facts, np.flatnonzero(~fraud & is_young), _LEAST_OTHERS)
    chosen = np.sort(np.concatenate((frauds, mature, young)))
    facts = facts.take(chosen)
    rows = joined(
        [it.rows.unpack(facts["row"][facts["part"] == part]) for part, it in enumerate(samples)]
    )
    columns = fraud[chosen], 1 / facts["chance"], reported[chosen], reviewed[chosen]
    return Examples(rows, *columns, facts["age_s"].copy(), has_chargebacks, int(unsound.sum()))


def recency(age_s: Floats) -> Floats:
    """Return a weight that halves with each month of age."""
    return 0.5 ** (age_s / _HALF_LIFE_S)


def _facts(samples: Sequence[Sample], horizon_s: float) -> Records:
    """Describe the rows that count, without copying their features."""
    facts, count = np.empty(sum(len(it.rows) for it in samples), _FACTS), 0
    for part, (rows, cutoff, elapsed) in enumerate(samples):
        moment = float(cutoff), float(elapsed), float(horizon_s)
        count += _describe(facts[count:], rows.meta, is_last_copy(rows.meta), part, *moment)
    return facts[:count]


@kernel
def _describe(
    facts: Records,
    meta: Records,
    is_last: Bools,
    part: int,
    cutoff: float,
    elapsed: float,
    horizon_s: float,
) -> int:
    count = 0
    for row, event in enumerate(meta):
        age_s = max(elapsed - event["elapsed"], 0.0)
        if not is_last[row] or age_s > horizon_s or np.isnan(event["risk"]):
            continue
        it, count = facts[count], count + 1
        it["age_s"], it["part"], it["row"] = age_s, part, row
        it["priority"], it["importance"] = event["priority"], event["importance"]
        it["chance"] = min(cutoff * event["importance"], 1.0)
        it["risk"], it["unaided_risk"] = event["risk"], event["unaided_risk"]
        it["flagged"], it["verdict"] = event["flagged"], event["verdict"]
        it["fraud"], it["charged_back"] = event["fraud"], event["charged_back"]
        it["label_delay_s"] = event["label_delay_s"]
        # Under a backlog a chargeback can be here long before its time, while its peers are not.
        if event["charged_back"] and event["label_delay_s"] > age_s + DAY:
            it["charged_back"], it["fraud"] = False, event["verdict"] > 0
    return count


def _reported_by_age(facts: Records) -> Floats:
    """Return the share of the latest chargebacks that took no longer than each row's age."""
    charged = facts.compress(facts["charged_back"])
    latest = charged[np.argsort(charged["age_s"] - charged["label_delay_s"])[:_LATEST_CHARGEBACKS]]
    latest = latest[np.argsort(latest["label_delay_s"])]
    shares = np.append(0, np.cumsum(1 / latest["chance"]))
    sooner = np.searchsorted(latest["label_delay_s"], facts["age_s"], "right")
    reported: Floats = shares[sooner] / shares[-1]
    return reported


def _thinned(facts: Records, at: Ints, most: int) -> Ints:
    """Keep `most` of these rows, the risky and recent ones more often, and lower their `chance`."""
    if len(at) <= most:
        return at
    importance = facts["importance"][at] * recency(facts["age_s"][at])
    needed_cutoff = facts["priority"][at] / importance
    cutoff = np.partition(needed_cutoff, most)[most]
    facts["chance"][at] = np.minimum(facts["chance"][at], cutoff * importance)
    return np.compress(needed_cutoff < cutoff, at)
