"""The lead's figures: the backlog, the time to a decision, and precision."""

import math
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, func, select

from worker.review.database.tables import FRAUD, GENUINE, OPEN, cases
from worker.times import DAY, HOUR, WEEK

AGES = {"Under an hour": HOUR, "1 to 8 hours": 8 * HOUR, "8 to 24 hours": DAY, "1 to 7 days": WEEK}
_OLDEST_AGE = "A week or more"


class Outcomes(NamedTuple):
    """A number of cases in each status."""

    open: int = 0
    fraud: int = 0
    genuine: int = 0

    @property
    def decided(self) -> int:
        return self.fraud + self.genuine

    @property
    def total(self) -> int:
        return self.open + self.decided

    @property
    def precision(self) -> float | None:
        return self.fraud / self.decided if self.decided else None


class Backlog(NamedTuple):
    cases: int
    oldest_s: float | None
    by_age: dict[str, int]
    by_owner: list[tuple[str | None, int]]
    """Most first. None stands for the cases that nobody has taken."""


class Period(NamedTuple):
    """The cases that opened in some days, with their outcomes by now."""

    overall: Outcomes
    by_day: dict[float, Outcomes]
    """By the start of each day in UTC, from the first that has a case."""
    by_reason: list[tuple[str, Outcomes]]
    median_s: float | None
    """From a case's first alert to its decision."""
    ninth_decile_s: float | None


def backlog(db: Connection, now: float) -> Backlog:
    is_open, opened = cases.c.status == OPEN, cases.c.opened_at
    younger = (func.count(case((opened > int(now - age_s), 1))) for age_s in AGES.values())
    oldest, *counts = db.execute(
        select(func.min(opened), *younger, func.count()).where(is_open)
    ).one()
    by_age = dict(zip([*AGES, _OLDEST_AGE], np.diff([0, *counts]).tolist(), strict=True))
    owned = select(cases.c.owner, func.count()).where(is_open).group_by(cases.c.owner)
    by_owner = sorted(((owner, count) for owner, count in db.execute(owned)), key=lambda it: -it[1])
    return Backlog(counts[-1], None if oldest is None else now - oldest, by_age, by_owner)


def period(db: Connection, now: float, days: int) -> Period:
    """The figures for today and the `days` - 1 days before it, in UTC."""
    today = int(now // DAY)
    since = cases.c.opened_at >= int((today + 1 - days) * DAY)
    by_day = _outcomes_by(db, cases.c.opened_at // int(DAY), since)
    numbers = range(min(by_day, default=today + 1), today + 1)
    every_day = {number * DAY: by_day.get(number, Outcomes()) for number in numbers}
    by_reason = _outcomes_by(db, cases.c.reason_code, since)
    reasons = sorted(by_reason.items(), key=lambda it: (-it[1].total, it[0]))
    overall = Outcomes(*map(sum, zip(*by_day.values(), strict=True)))
    median_s, ninth_s = (_wait_s(db, since, share, overall.decided) for share in (0.5, 0.9))
    return Period(overall, every_day, reasons, median_s, ninth_s)


def _outcomes_by(
    db: Connection, group: ColumnElement[Any], since: ColumnElement[bool]
) -> dict[Any, Outcomes]:
    statuses, group = [OPEN, FRAUD, GENUINE], group.label("grouped")
    counts = (func.count(case((cases.c.status == status, 1))) for status in statuses)
    counted = select(group, *counts).where(cases.c.status.in_(statuses), since).group_by(group)
    return {key: Outcomes(*row) for key, *row in db.execute(counted)}


def _wait_s(db: Connection, since: ColumnElement[bool], share: float, decided: int) -> float | None:
    """The time within which this share of the decided cases were decided."""
    if not decided:
        return None
    wait = cases.c.decided_at - cases.c.opened_at
    waits = select(wait).where(cases.c.status.in_([FRAUD, GENUINE]), since).order_by(wait.desc())
    return float(
        max(db.scalars(waits.offset(decided - math.ceil(share * decided)).limit(1)).one(), 0)
    )
