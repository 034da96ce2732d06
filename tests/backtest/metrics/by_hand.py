"""Journals that are written out by hand."""

import numpy as np

from worker.backtest.metrics.measurement import Measurement
from worker.backtest.recording.journal import COLUMNS, Journal
from worker.backtest.sources.span import ScoreFrom


def measured(folder, score_from=None, currencies=(), **columns):
    """Columns that are left out get a plain value. `currencies` names the keys 1, 2 and so on."""
    usual = {"risk": 1, "clock": columns.get("time", 0)}
    usual |= dict.fromkeys(("label", "amount", "unaided_risk", "approved"), np.nan)
    count = len(next(iter(columns.values())))
    journal = Journal(folder, feedback=False)
    journal.append({name: np.full(count, (usual | columns).get(name, 0)) for name in COLUMNS})
    journal.names["currency"] = dict(enumerate(currencies, 1))
    return Measurement(journal, ScoreFrom(time=score_from), k=1, dated=True)
