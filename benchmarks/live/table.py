"""Rows of the results table: a measured figure, its target and whether that is met."""

from statistics import median_low
from typing import NamedTuple

from benchmarks.live.bench import Drain, Pair

HEADER = ["Work", "Measured", "Compared", "Target", "Met", "CPU µs an event", "Peak MB"]


class Row(NamedTuple):
    work: str
    measured: str
    compared: str = ""
    target: str = ""
    met: str = ""
    cpu: str = ""
    peak: str = ""


def median_row(work: str, drains: list[Drain]) -> Row:
    return rate_row(work, sorted(drains, key=lambda it: it.rate)[(len(drains) - 1) // 2])


def rate_row(work: str, drain: Drain) -> Row:
    counts = drain.counts
    notes = [f"{drain.events:,} events"]
    if "flagged" in counts:
        notes.append(f"{counts['flagged'] / drain.events:.2%} flagged")
    if "refits" in counts:
        notes.append(f"{counts['refits']} fits")
    return Row(
        f"{work} ({', '.join(notes)})",
        f"{drain.rate:,.0f}/s",
        cpu=f"{drain.cpu_s / drain.events * 1e6:.2f}",
        peak=f"{drain.peak_mb:,.0f}",
    )


def peer_row(work: str, pairs: list[Pair], times: float) -> Row:
    """Each pair is our drain, then the peer's."""
    ratios = [ours.rate / peer.rate for ours, peer in pairs]
    return _compared(work, pairs, ratios, times, "ours is {:.2f}×", "{:.2f}", "{:g}×")


def share_row(work: str, pairs: list[Pair], least: float) -> Row:
    """Each pair is our usual drain, then this one."""
    shares = [drain.rate / usual.rate for usual, drain in pairs]
    return _compared(work, pairs, shares, least, "{:.0%} of usual", "{:.0%}", "{:.0%}")


def _compared(work: str, pairs: list[Pair], ratios: list[float], least: float, *forms: str) -> Row:
    """Report the round with the median ratio. `forms` format it, the range and the target."""
    (result, end, target), ratio = (form.format for form in forms), median_low(ratios)
    span = f" ({end(min(ratios))} to {end(max(ratios))})" if len(ratios) > 1 else ""
    return rate_row(work, pairs[ratios.index(ratio)][1])._replace(
        compared=result(ratio) + span, target=target(least), met=met_text(ratio >= least)
    )


def limit_row(work: str, value: float, limit: float, unit: str, compared: str = "") -> Row:
    measured, target = f"{round(value, 2):g} {unit}", f"{round(limit, 2):g} {unit}"
    return Row(work, measured, compared, target, met_text(value <= limit))


def met_text(met: bool) -> str:
    return "yes" if met else "**no**"
