"""A map of the final model's risk over the two features that matter most to its alerts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.replay import Step
from worker.backtest.row_sample import Columns, RowSample, select
from worker.detection.scoring.model import Model

_GRID = 70
_LABEL = "\0label"  # No feature has this name.
_MIN_DISTINCT = 8
_HIGH_RISK = 4.0


@dataclass(frozen=True)
class Axis:
    """A feature on a scale that is linear near zero and logarithmic beyond `unit`."""

    name: str
    unit: float
    grid: Floats

    @classmethod
    def over(cls, name: str, usual: Floats, flagged: Floats) -> "Axis":
        values = np.concatenate([usual, flagged])
        values = values[np.isfinite(values)]
        unit = _unit(values)
        low, high = np.arcsinh(np.array([values.min(), values.max()]) / unit)
        margin = (high - low) * 0.03
        return cls(name, unit, np.linspace(low - margin, high + margin, _GRID))

    def place(self, values: Floats) -> Floats:
        return np.arcsinh(values / self.unit)

    def values(self) -> Floats:
        return np.sinh(self.grid) * self.unit


@dataclass(frozen=True)
class Contour:
    x: Axis
    y: Axis
    risk: Floats
    """(y, x), with every other feature as is typical at that point."""
    ordinary: Floats
    """(events, 2): the features' values for a sample of unflagged events."""
    flagged: Floats
    """(events, 3): the same for flagged events, then the label."""


class ContourSampler:
    """Samples the replay's feature rows, and maps a model over them."""

    def __init__(self) -> None:
        self._ordinary = RowSample(1200)
        self._flagged = RowSample(500)

    def record(self, step: Step) -> None:
        seen = step.result
        if seen.model is None:
            return
        for sample, among in ((self._flagged, seen.flagged), (self._ordinary, ~seen.flagged)):
            if len(chosen := np.flatnonzero(among & sample.wants(seen.events.id))):
                features = seen.feature_rows.take(chosen).matrix(seen.columns)
                rows = np.column_stack([features, step.labels[chosen]])
                sample.offer(seen.events.id[chosen], rows, (*seen.columns, _LABEL))

    def contour(self, model: Model) -> Contour | None:
        """None unless two features vary enough to be drawn."""
        sampled, sampled_columns = self._ordinary.rows()
        if not len(sampled):
            return None
        columns = tuple(name for name in sampled_columns if name != _LABEL)
        ordinary = select(sampled, sampled_columns, columns)
        flagged, flagged_columns = self._flagged.rows()
        if not len(flagged):
            flagged, flagged_columns = ordinary[:0], columns
        usual = pl.DataFrame(ordinary, orient="row").fill_nan(None).median().to_numpy()[0]
        suspects = select(flagged, flagged_columns, columns) if len(flagged) else ordinary
        names = _most_telling(model, ordinary, suspects, usual, columns)
        if len(names) < 2:
            return None
        plain = select(ordinary, columns, names)
        points = select(flagged, flagged_columns, (*names, _LABEL))
        x, y = (Axis.over(name, plain[:, i], points[:, i]) for i, name in enumerate(names))
        risk = model.score_matrix(_typical_rows(x, y, ordinary, usual, columns), columns).risk
        return Contour(x, y, risk.reshape(_GRID, _GRID), plain, points)


def _typical_rows(x: Axis, y: Axis, ordinary: Floats, usual: Floats, columns: Columns) -> Floats:
    """A row for each point of the grid.

    A feature that ordinary events show to move with the two follows them, as the amount follows
    its ratio to the card's usual. Any other stays at its median.
    """
    rows = np.tile(usual, (_GRID**2, 1))
    at_x, at_y = columns.index(x.name), columns.index(y.name)
    grid = np.column_stack([np.ones(_GRID**2), np.tile(x.grid, _GRID), np.repeat(y.grid, _GRID)])
    seen = np.column_stack(
        [np.ones(len(ordinary)), x.place(ordinary[:, at_x]), y.place(ordinary[:, at_y])]
    )
    for index, values in enumerate(ordinary.T):
        known = np.isfinite(values + seen.sum(axis=1))
        if _varies(values[known]):
            unit = _unit(values[known])
            placed = np.arcsinh(values[known] / unit)
            weights = np.linalg.lstsq(seen[known], placed)[0]
            if (seen[known] @ weights - placed).var() < placed.var() / 2:
                rows[:, index] = np.sinh((grid @ weights).clip(-30, 30)) * unit
    rows[:, at_x], rows[:, at_y] = np.tile(x.values(), _GRID), np.repeat(y.values(), _GRID)
    return rows


def _varies(values: Floats) -> bool:
    return len(np.unique(values[np.isfinite(values)])) >= _MIN_DISTINCT


def _unit(values: Floats) -> float:
    # Values on both sides of zero would be torn in two by a narrow linear part.
    signed = (values < 0).mean() > 0.1
    return float(np.quantile(np.abs(values[values != 0]), 0.9 if signed else 0.25))


def _most_telling(
    model: Model, ordinary: Floats, suspects: Floats, usual: Floats, columns: Columns
) -> Columns:
    """The feature whose values in the suspects make a usual event riskiest, then the best to add.

    One that echoes the first is a poor choice, since the events would lie on a line.
    """

    def lift(*chosen: int) -> float:
        rows = np.tile(usual, (len(suspects), 1))
        rows[:, chosen] = suspects[:, chosen]
        return float(model.score_matrix(rows, columns).risk.clip(max=_HIGH_RISK).mean())

    def echoes(index: int) -> bool:
        pair = pl.DataFrame({"a": ordinary[:, first], "b": ordinary[:, index]}).drop_nans()
        return bool(abs(pair.select(pl.corr("a", "b", method="spearman")).item() or 0) > 0.6)

    varying = [index for index, values in enumerate(ordinary.T) if _varies(values)]
    if len(varying) < 2:
        return ()
    first = max(varying, key=lift)
    alone = lift(first)
    gains = {at: lift(first, at) - alone for at in varying if at != first}
    second = max(gains, key=lambda at: (gains[at] > 0 and not echoes(at), gains[at]))
    return columns[first], columns[second]
