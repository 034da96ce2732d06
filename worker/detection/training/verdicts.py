"""Finding runs of analysts' verdicts that are random or reversed, so that training ignores them.

A ranker's alert is confirmed more often the higher its risk, and its weakest alerts are mostly
false. Verdicts that show neither can't be true. The forest's order of its alerts is often no better
than chance, so verdicts on those are tested only by whether a ranker can learn them.
"""

import math

import numpy as np

from worker.arrays import Bools, Floats, Records
from worker.detection.scoring.calibration import above

_RUN = 400
"""Enough verdicts to measure a ROC AUC within 0.03."""
_LEAST_ROC_AUC = 0.7
_STANDARD_ERRORS = 4
_MOST_CONFIRMED = 1 / 3


def unsound_verdicts(facts: Records) -> Bools:
    """Mark the verdicts of unsound runs, among records of `examples`."""
    reviewed: Bools = facts["verdict"] != 0
    if _chargebacks_disagree(facts):
        return reviewed
    unsound = np.zeros(len(facts), bool)
    by_ranker = facts["flagged"] & (facts["risk"] != facts["unaided_risk"])
    alerts = np.flatnonzero(reviewed & by_ranker)
    alerts = alerts[np.argsort(facts["age_s"][alerts], kind="stable")]
    for run in np.array_split(alerts, max(len(alerts) // _RUN, 1)):
        unsound[run] = _is_unsound(facts["risk"][run].astype(float), facts["verdict"][run] > 0)
    return unsound


def separation(scores: Floats, confirmed: Bools) -> tuple[float, float]:
    """Return the ROC AUC of confirmed against cleared events, and its standard error by chance."""
    frauds, cleared = scores[confirmed], np.sort(scores[~confirmed])
    if not (len(frauds) and len(cleared)):
        return 0.5, math.inf
    error = math.sqrt((len(scores) + 1) / (12 * len(frauds) * len(cleared)))  # Mann-Whitney's.
    return float(1 - above(frauds, cleared).mean() / len(cleared)), error


def _chargebacks_disagree(facts: Records) -> bool:
    """Whether analysts cleared a third of the alerts that were charged back, and this is no rare
    slip: a team that refunds confirmed frauds gets chargebacks for its slips alone.
    """
    verdicts = facts["verdict"][facts["charged_back"]]
    missed, cleared = np.count_nonzero(verdicts < 0), np.count_nonzero(facts["verdict"] < 0)
    return bool(missed >= max(np.count_nonzero(verdicts) / 3, cleared / 10, 5))


def _is_unsound(risk: Floats, confirmed: Bools) -> bool:
    roc_auc, error = separation(risk, confirmed)
    return bool(
        roc_auc + _STANDARD_ERRORS * error < _LEAST_ROC_AUC
        and confirmed[risk <= np.quantile(risk, 0.25)].mean() > _MOST_CONFIRMED
    )
