"""Figures as people read them, for the report and the terminal."""

from typing import Any

MISSING = "–"
CONTENDERS = {
    "detector": "This detector",
    "unaided": "This detector without feedback",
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


def score(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def duration(length_s: float | None) -> str:
    if length_s is None:
        return MISSING
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, unit_s = next((pair for pair in units if length_s >= pair[1]), ("second", 1))
    return counted(round(length_s / unit_s, 1), unit)


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def contenders(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The figures of the detector and of each baseline that could be measured, by their titles."""
    feedback = metrics["feedback"] or {}
    found = {
        "detector": metrics,
        "unaided": feedback.get("without"),
        **(metrics["baselines"] or {}),
    }
    return {CONTENDERS[name]: figures for name, figures in found.items() if figures}


def verdict(metrics: dict[str, Any]) -> str:
    """The result in one sentence."""
    if not metrics["events"]:
        return "No event was scored, so there is nothing to measure."
    raised = f"{counted(metrics['alerts'], 'alert')} on {counted(metrics['events'], 'event')}"
    if not metrics["frauds"]:
        return f"It would have raised {raised}."
    caught = f"{number(metrics['frauds_caught'])} of {counted(metrics['frauds'], 'fraud')}"
    return f"It would have caught {caught}, with {raised}."


def caveats(metrics: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting the figures."""
    records, labels = metrics["records"], metrics["labels"]
    rejected, unlabelled = sum(records["rejected"].values()), labels["unlabelled"]
    blanks = "count as genuine" if labels["blank_is_genuine"] else "count in the volumes alone"
    notes = {
        "The source held no events in the span that was asked for.": not records["events"],
        "The input ended before the warm-up did: give it more events.": (
            records["warm_up"] and not records["scored"]
        ),
        "--score-from is after the last event.": records["scored"] and not metrics["events"],
        f"Rejected: {counted(rejected, 'record')}, each listed in rejected.csv.": rejected,
        f"Labels that match no event: {number(labels['unmatched'])}, listed in unmatched.csv.": (
            labels["unmatched"]
        ),
        f"Ids with conflicting labels: {number(labels['corrected'])}. The later one counts.": (
            labels["corrected"]
        ),
        f"Labels that could not be read: {number(labels['rejected'])}, listed in rejected.csv.": (
            labels["rejected"]
        ),
        "Without labels, nothing here says whether the alerts are right.": (
            metrics["events"] and not metrics["labelled"]
        ),
        "No label came due, so --feedback changed nothing.": (
            metrics["feedback"] and not metrics["feedback"]["delivered"]
        ),
        f"Events without a label ({number(unlabelled)}) {blanks}.": (
            metrics["labelled"] and unlabelled
        ),
        "The rows have no time, so they were taken to be a second apart: see input.time.": (
            not metrics["dated"]
        ),
        "No measured event is labelled as fraud.": metrics["frauds"] == 0,
        f"With only {counted(metrics['frauds'] or 0, 'fraud')}, chance sways these figures.": (
            0 < (metrics["frauds"] or 0) < 30
        ),
        "The model was fixed. If it was trained on these events, the figures flatter it.": (
            metrics["pinned"]
        ),
    }
    return [note for note, applies in notes.items() if applies]


def account(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    """What became of the input. The rows after the first add up to it."""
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
    share, cases = percent(metrics["flagged_share"]), metrics["cases"]
    daily = f"{number(metrics['alerts_per_day'])} alerts and {number(cases['per_day'])} cases a day"
    summed = f"That is {share} of events, in {counted(cases['count'], 'case')}"
    return f"{summed}: {daily}." if metrics["days"] else f"{summed}."
