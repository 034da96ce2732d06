"""Read a reason as an analyst would, and work it out again from the raw rows.

Only the text is read, never the alert's features, and nothing of the worker's is imported.
"""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.reasons.history import DAY, HOUR, MINUTE, Moment

TOLERANCE = 0.25
NO_CLAIM = "no claim"
_SELDOM = 0.1 * (1 + TOLERANCE)
_LATELY_S = 90 * DAY
_UNITS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY}
_PARTS = {
    "N": r"(-?[\d,.]+(?:e[-+]\d+)?)",
    "MONEY": r"([\d,.]+)(?: [A-Z]{3})?",
    "TIME": r"((?:[\d,]+ (?:second|minute|hour|day)s? ?)+?)",
}
_GROUPS = {"at this merchant": ["merchant"], "in this category": ["category"], "overall": []}

Check = Callable[..., bool]
CHECKS: list[tuple[re.Pattern, Check]] = []


def judge(text: str, moment: Moment) -> tuple[str, bool]:
    """Return the kind of claim, and whether it is true. A sentence that isn't known is false."""
    if text.startswith("No one thing stands out"):
        return NO_CLAIM, True
    for pattern, check in CHECKS:
        if match := pattern.fullmatch(text):
            return check.__name__.replace("_", " "), bool(check(moment, *match.groups()))
    return "not understood", False


def _reads(sentence: str) -> Callable[[Check], Check]:
    pattern = re.compile(re.sub(r"<(\w+)>", lambda part: _PARTS[part[1]], sentence))
    return lambda check: CHECKS.append((pattern, check)) or check


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _seconds(text: str) -> float:
    return sum(_number(n) * _UNITS[unit] for n, unit in re.findall(r"([\d,]+) (\w+?)s?\b", text))


def _near(said: str | float, true: float | None, slack: float = 0) -> bool:
    said = _number(said) if isinstance(said, str) else said
    return true is not None and abs(said - true) <= max(TOLERANCE * abs(true), slack)


def _lasted(said: str, true_s: float) -> bool:
    return _near(_seconds(said), true_s, slack=1)


@_reads("<MONEY> is <N> times the average of this card's previous <N> purchases, <N>")
def amount_against_the_card(at: Moment, amount: str, times: str, count: str, mean: str) -> bool:
    earlier, own = at.earlier(at.purchases("card"))["amount"], at.event["amount"]
    true = earlier.tail(int(_number(count))).mean()
    counted = _near(count, len(earlier.tail(int(_number(count)))))
    return counted and _near(amount, own) and _near(mean, true) and _near(times, own / true)


@_reads(
    "This card's last <N> purchases came to <MONEY> (?:within <TIME>|over <N> days|in one day)"
    r"(?:\. Its average purchase is <N>)?"
)
def spree(at: Moment, count: str, total: str, span: str, days: str, mean: str) -> bool:
    purchases = at.purchases("card")
    last = purchases.tail(int(_number(count)))
    span_s = last["time"][-1] - last["time"][0]
    return (
        _near(count, len(last))
        and _near(total, last["amount"].sum())
        and (_lasted(span, span_s) if span else _near(days or 1, span_s // DAY + 1))
        and (not mean or _near(mean, at.earlier(purchases)["amount"].mean()))
    )


@_reads("This card was used <N> times within <TIME>(?:, and declined (?:<N> times|(each) time))?")
def run(at: Moment, count: str, span: str, declines: str, each: str) -> bool:
    uses = at.payments("card", within_s=_seconds(span))
    declined = len(uses.filter(~pl.col("approved")))
    return (
        _near(count, len(uses))
        and _lasted(span, uses["time"][-1] - uses["time"][0])
        and (not (declines or each) or _near(declines or count, declined))
    )


@_reads("This card was last used <TIME> earlier")
def last_use(at: Moment, gap: str) -> bool:
    return _lasted(gap, at.event["time"] - at.payments("card")["time"][-2])


@_reads(f"<MONEY> is (more|far more|far less) than most purchases ({'|'.join(_GROUPS)})")
def amount_against_others(at: Moment, amount: str, how: str, group: str) -> bool:
    others, own = at.earlier(at.purchases(*_GROUPS[group], within_s=_LATELY_S)), at.event["amount"]
    if (median := others["amount"].median()) is None or not _near(amount, own):
        return False
    return {"more": own > median, "far more": own >= 2 * median, "far less": own <= median / 2}[how]


@_reads("This card is seldom used in this (country|category)")
def seldom_here(at: Moment, field: str) -> bool:
    earlier = at.earlier(at.payments("card", within_s=_LATELY_S))
    return len(earlier) > 0 and (earlier[field] == at.event[field]).mean() <= _SELDOM


@_reads(r"This card is seldom used between (\d\d):00 and (\d\d):00 UTC")
def seldom_at_this_hour(at: Moment, start: str, stop: str) -> bool:
    hours = at.payments("card", within_s=_LATELY_S)["time"] % DAY / HOUR
    inside = hours.is_between(int(start), int(stop), "left")
    return inside[-1] and len(inside) > 1 and inside[:-1].mean() <= _SELDOM


@_reads("This merchant is not among the last <N> that this card used")
def other_merchant(at: Moment, count: str) -> bool:
    latest_first = at.earlier(at.payments("card"))["merchant"].reverse()
    return at.event["merchant"] not in latest_first.unique(maintain_order=True).head(int(count))


@_reads(
    "Unusually many (cards|declined cards|cards never seen before) have just been used "
    "(?:at|from) this (merchant|BIN)"
)
def rush(at: Moment, kind: str, entity: str) -> bool:
    """Over some span of up to 8 hours, twice as many cards as in such a span of the week before."""
    uses, now = at.payments(entity.lower(), within_s=7 * DAY), at.event["time"]
    if kind == "declined cards":
        uses = uses.filter(~pl.col("approved"))
    elif kind != "cards":
        firsts = at.payments().unique("card", keep="first")["row"]
        uses = uses.filter(pl.col("row").is_in(firsts.implode()))
    for span_s in (10 * MINUTE, HOUR, 8 * HOUR):
        spans_ago = ((now - uses["time"]) // span_s).alias("ago")
        ago = uses.select("card", spans_ago).unique()["ago"]
        spans = max(min(now - at.rows["time"][0], 7 * DAY) / span_s - 1, 1)
        if (ago == 0).sum() >= 2 * max((ago > 0).sum() / spans, 1):
            return True
    return False


@_reads("This card was presented in two places <N> km apart within <TIME>")
def travel(at: Moment, km: str, span: str) -> bool:
    placed = at.rows.filter(pl.col("card") == at.event["card"], pl.col("channel") != "online")
    last = placed.drop_nulls(["lat", "lon"]).tail(2)
    lat, lon = np.radians(last["lat"].to_numpy()), np.radians(last["lon"].to_numpy())
    cosine = np.sin(lat).prod() + np.cos(lat).prod() * np.cos(lon[1] - lon[0])
    taken_s = max(last["time"][1] - last["time"][0], MINUTE)
    return _near(km, 6371 * np.arccos(min(cosine, 1))) and _lasted(span, taken_s)


@_reads("Fraud was confirmed (?:on|at) this (card|merchant) within the last (?:<TIME>|hour)")
def confirmed_fraud(at: Moment, entity: str, age: str) -> bool:
    """The span must reach back to the latest such payment, and no further."""
    now = at.event["time"]
    frauds = at.earlier(at.payments(entity)).filter(pl.col("confirmed") <= now)
    if not len(frauds):
        return False
    age_s = now - frauds["time"][-1]
    return _lasted(age, age_s) if age else age_s <= HOUR * (1 + TOLERANCE)


@_reads(
    "Confirmed fraud is more common (?:in|on|from) this (category|country|channel|BIN) than overall"
)
def more_fraud(at: Moment, field: str) -> bool:
    share = (pl.col("confirmed") <= at.event["time"]).mean()
    groups = at.payments(field.lower(), within_s=120 * DAY), at.payments(within_s=120 * DAY)
    here, overall = (rows.select(share).item() for rows in groups)
    return here > overall


@_reads("The payment was declined")
def declined(at: Moment) -> bool:
    return at.event["approved"] is False


@_reads("The card was not present")
def not_present(at: Moment) -> bool:
    return at.event["channel"] == "online"


@_reads(r"(\w+) is <N>(?:, which is unusually (high|low))?")
def own_feature(at: Moment, name: str, value: str, side: str) -> bool:
    own, others = at.event[name], at.rows[name][:-1]
    as_far = others >= own if side == "high" else others <= own
    return _near(value, own) and (not side or as_far.mean() <= _SELDOM)
