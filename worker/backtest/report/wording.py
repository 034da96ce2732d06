"""Format the metrics as numbers and sentences, for the report and the terminal."""

import math
from collections.abc import Callable, Iterator
from typing import Any

MISSING = "–"
CONTENDERS = {
    "detector": "This detector",
    "unaided": "Without feedback",
    "plain_forest": "Plain Isolation Forest",
    "largest_amount": "Largest amount first",
    "random": "Random",
}


def number(value: float | None) -> str:
    """Whole from 100 up, and otherwise to about three digits."""
    if value is None:
        return MISSING
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}" if share >= 0.1 else f"{number(round(share * 100, 4))}%"


def three_places(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def duration(length_s: float | None) -> str:
    if length_s is None:
        return MISSING
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, unit_s = next((pair for pair in units if length_s >= pair[1]), ("second", 1))
    return counted(round(length_s / unit_s, 1), unit)


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def span(interval: list[float] | None, show: Callable[[float], str] | None = None) -> str:
    """An interval in words. Its ends are shares, unless `show` formats them."""
    return " to ".join(map(show or percent, interval)) if interval else MISSING


def contenders(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The figures of the detector and of each baseline that could be measured, by their titles."""
    feedback = metrics["feedback"] or {}
    found = {
        "detector": metrics,
        "unaided": feedback.get("without"),
        **(metrics["baselines"] or {}),
    }
    return {CONTENDERS[name]: figures for name, figures in found.items() if figures}


def headline(metrics: dict[str, Any]) -> str:
    """The result in one sentence."""
    if not metrics["events"]:
        return "There is no scored event to measure."
    raised = f"{counted(metrics['alerts'], 'alert')} on {counted(metrics['events'], 'event')}"
    if not metrics["frauds"]:
        return f"It would have raised {raised}."
    caught = f"{number(metrics['frauds_caught'])} of {counted(metrics['frauds'], 'fraud')}"
    return f"It would have caught {caught}, with {raised}."


def caveats(metrics: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting the figures."""
    notes = [*_about_events(metrics), *_about_labels(metrics), *_about_times(metrics)]
    notes += _about_money(metrics)
    return [note for applies, note in notes if applies]


def _about_events(metrics: dict[str, Any]) -> Iterator[tuple[object, str]]:
    records = metrics["records"]
    rejected, scored = sum(records["rejected"].values()), records["scored"]
    events = records["events"]
    yield not events, "The source held no event to replay."
    yield records["warm_up"] and not scored, "The input ended before the warm-up did."
    yield scored and not metrics["events"], "--score-from is after the last event."
    yield rejected, f"Rejected records: {number(rejected)}, listed in rejected.csv."
    for name in records["lacking"]:
        yield True, f"No event has a value for {name}, so it played no part: check input.{name}."
    yield 2 * records["refunds"] > events, "Most amounts count as refunds: check input.purchases."
    yield 4 * records["repeats"] > events, "Many ids repeat and went unscored: check input.id."
    yield not metrics["dated"], "The rows have no time and count as a second apart: set input.time."
    yield from ((True, note) for note in records["notes"])
    yield metrics["pinned"], "If the fixed model was trained on these events, this flatters it."


def _about_times(metrics: dict[str, Any]) -> Iterator[tuple[object, str]]:
    if not metrics["feedback"]:
        return
    own, missing, unusable = map(
        metrics["feedback"]["known_at"].get, ("own", "missing", "unusable")
    )
    yield own, f"Labels replayed by their own known_at: {number(own)}."
    yield own and missing, f"Labels with no known_at ({number(missing)}) took the default delay."
    yield (
        unusable,
        (
            f"Labels whose known_at is unreadable or before their event ({number(unusable)}) "
            "took the default delay."
        ),
    )


def _about_labels(metrics: dict[str, Any]) -> Iterator[tuple[object, str]]:
    labels, feedback, frauds = metrics["labels"], metrics["feedback"], metrics["frauds"]
    for count, note in (
        ("unmatched", "Labels that match no event: {}, listed in unmatched.csv."),
        ("rejected", "Labels that could not be read: {}, listed in rejected.csv."),
        ("corrected", "Ids with conflicting labels: {}. The later label counts."),
    ):
        yield labels[count], note.format(number(labels[count]))
    blanks, labelled = labels["unlabelled"], metrics["labelled"]
    fate = "as genuine" if labels["blank_is_genuine"] else "in the volumes alone"
    yield labelled and blanks, f"Events without a label ({number(blanks)}) count {fate}."
    yield (
        metrics["events"] and not labelled,
        "Without labels, nothing shows which alerts are right.",
    )
    yield feedback and not feedback["delivered"], "No label came due, so --feedback did nothing."
    yield frauds == 0, "No measured event is labelled as fraud."
    yield frauds and frauds < 30, "With so few frauds, chance sways these figures."


def _about_money(metrics: dict[str, Any]) -> Iterator[tuple[object, str]]:
    money = metrics["money"]
    if not money:
        lacking = "Prevented fraud can't be valued: that needs frauds with a time, card and amount."
        yield metrics["frauds"], lacking
        return
    apart = [it for it in money["currencies"] if not it["added"]]
    named = ", ".join(it["currency"] or "no currency" for it in apart[:5]) + "…" * (len(apart) > 5)
    count = counted(sum(it["frauds"] for it in apart), "fraud")
    yield apart, f"The sums leave out {count} in {named}: give --exchange-rate to add a currency."
    partial = "Frauds without a label add nothing to the prevented sum, but their cases cost."
    yield metrics["labelled"] < metrics["events"], partial


def overshoot(metrics: dict[str, Any]) -> str:
    """One sentence on the weeks in which the alert rate was overshot."""
    weeks = metrics["weeks"]
    if not (over := [week for week in weeks if week["overshot"]]):
        return f"The rate was overshot in none of {counted(len(weeks), 'week')}."
    worst = max(over, key=lambda week: week["multiple"] or math.inf)
    return (
        f"The rate was overshot in {len(over)} of {counted(len(weeks), 'week')}. The worst began "
        f"on {worst['start']}, with {number(worst['not_fraud'])} "
        f"{'false ' * bool(metrics['labelled'])}alerts on a budget of {number(worst['budget'])}."
    )


def record_counts(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    """The number of records read, then rows for what became of them, which add up to it."""
    records = metrics["records"]
    fates = {
        "Measured": metrics["events"],
        "Scored before --score-from": records["scored"] - metrics["events"],
        "Learned from in the warm-up": records["warm_up"],
        "Repeats of an id, counted once": records["repeats"],
        **{f"Skipped: {cause}": count for cause, count in records["skipped"].items()},
        **{f"Rejected: {cause}": count for cause, count in records["rejected"].items()},
    }
    rows = [(fate, number(count)) for fate, count in fates.items() if count]
    return [("Read", number(records["read"])), *rows]


def workload(metrics: dict[str, Any]) -> str:
    """One sentence on the alerts and cases that analysts would get."""
    share, cases = percent(metrics["flagged_share"]), metrics["cases"]
    daily = f"{number(metrics['alerts_per_day'])} alerts and {number(cases['per_day'])} cases a day"
    summed = f"That is {share} of events, in {counted(cases['count'], 'case')}"
    return f"{summed}: {daily}." if metrics["days"] else f"{summed}."
