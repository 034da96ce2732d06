"""One line of results."""

from typing import NamedTuple

from benchmarks.live.bench import Drain

HEADER = ["Work", "Measured", "Compared", "Target", "Met", "CPU µs an event", "Peak MB"]


class Row(NamedTuple):
    work: str
    measured: str
    compared: str = ""
    target: str = ""
    met: str = ""
    cpu: str = ""
    peak: str = ""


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


def peer_row(work: str, peer: Drain, ours: Drain, times: float) -> Row:
    ratio = ours.rate / peer.rate
    return rate_row(work, peer)._replace(
        compared=f"ours is {ratio:.2f}×", target=f"{times:g}×", met=verdict(ratio >= times)
    )


def share_row(work: str, drain: Drain, usual: Drain, least: float) -> Row:
    share = drain.rate / usual.rate
    return rate_row(work, drain)._replace(
        compared=f"{share:.0%} of usual", target=f"{least:.0%}", met=verdict(share >= least)
    )


def limit_row(work: str, value: float, limit: float, unit: str, compared: str = "") -> Row:
    measured, target = f"{round(value, 2):g} {unit}", f"{round(limit, 2):g} {unit}"
    return Row(work, measured, compared, target, verdict(value <= limit))


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"
