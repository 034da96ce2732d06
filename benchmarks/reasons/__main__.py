"""How many reasons are true, in 1,000 alerts from each of several replays of public data."""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.detection.runs import BOTH, CHARGEBACKS, VERDICTS
from benchmarks.reasons.audit import Audit
from benchmarks.reasons.claims import NO_CLAIM
from benchmarks.timing import data_parser, print_table

ALERTS = 1000
BIRMINGHAM = {
    "time": "TRANS DATE",
    "amount": "ORIGINAL GROSS AMT",
    "merchant": "MERCHANT NAME",
    "card": "CARD NUMBER",
    "category": "TRANS CAC DESC 1",
}


def public(folder: Path, name: str) -> Audit:
    mapping = tomllib.loads((folder / f"{name}.toml").read_text())["input"]
    return Audit(pl.read_parquet(folder / f"{name}.parquet"), mapping)


def birmingham(folder: Path) -> Audit:
    spending = pl.read_csv(folder / "files" / "birmingham-2016.csv", infer_schema_length=None)
    in_order = spending.sort(BIRMINGHAM["time"], maintain_order=True)
    return Audit(in_order, BIRMINGHAM, rate=0.025)


def audits(folder: Path) -> Iterator[tuple[str, Audit]]:
    """The two small sets get a higher `alerts.rate`, or they would raise too few alerts."""
    for name, feedback in (("Sparkov", BOTH), ("Handbook", CHARGEBACKS)):
        audit = public(folder, name.lower())
        yield f"{name}, no labels", audit
        yield f"{name}, labels", replace(audit, feedback=feedback)
        yield f"{name}, no labels, 12 partitions", replace(audit, partitions=12)
    ulb = replace(public(folder, "ulb"), rate=0.005)
    yield "ULB, no labels", ulb
    yield "ULB, labels", replace(ulb, feedback=VERDICTS)
    yield "Birmingham, no labels", birmingham(folder)


def summary(name: str, judged: pl.DataFrame) -> list[str]:
    alerts = judged.group_by("alert").agg(pl.col("is_true").all())
    bare = len(judged.filter(claim=NO_CLAIM))
    counts = len(alerts), alerts["is_true"].sum(), len(judged), (~judged["is_true"]).sum(), bare
    return [name, *(f"{count:,}" for count in counts)]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1, help="chooses the sample of alerts")
    arguments, judged = parser.parse_args(), []

    def rows() -> Iterator[list[str]]:
        for name, audit in audits(arguments.data):
            judged.append(audit.judged(audit.alerts(), ALERTS, arguments.seed))
            judged[-1] = judged[-1].with_columns(replay=pl.lit(name))
            yield summary(name, judged[-1])

    heads = ["", "Alerts", "Wholly true", "Reasons", "False", "Only `combination`"]
    print_table("By replay", heads, rows())
    reasons = pl.concat(judged)
    claims = reasons.group_by("claim").agg(pl.len(), (~pl.col("is_true")).sum()).sort("claim")
    print_table("By claim", ["Claim", "Reasons", "False"], claims.rows())
    false = reasons.filter(~pl.col("is_true")).select("replay", "alert", "text")
    print_table("False reasons", ["Replay", "Row", "Text"], false.rows())


if __name__ == "__main__":
    main()
