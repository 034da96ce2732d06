"""How each rule is doing: its hits, their labels, and what it has never seen."""

import time
from collections import Counter

import numpy as np
import structlog

from worker.arrays import Keys
from worker.detection.alerting.rules import PROBLEMS, Problem, RuleSet
from worker.detection.scoring.result import BatchResult
from worker.detection.state.labels import LabelBook
from worker.store.rules import Version

log = structlog.get_logger()

RECENT_HITS = 10_000
_EVENTS_TO_JUDGE = 10_000
"""A field or a value is reported as never seen after this many events."""
_REVIEW_EVERY_S = 2.0


class _RecentHits:
    """The ids of a rule's latest hits, in a ring."""

    def __init__(self) -> None:
        self._ids, self.count = np.zeros(RECENT_HITS, np.uint64), 0
        self._counted = (-1, -1)
        self._labels: dict[str, int] = {}

    def add(self, ids: Keys) -> None:
        ids = ids[-RECENT_HITS:]
        self._ids.put(np.arange(self.count, self.count + len(ids)), ids, mode="wrap")
        self.count += len(ids)

    def labels(self, book: LabelBook) -> dict[str, int]:
        if self._counted != (self.count, book.version):
            self._counted, ids = (self.count, book.version), self._ids[: self.count]
            labelled = ids[book.holds(ids)] if len(book) else ids[:0]
            frauds = int(np.count_nonzero(book.confirms(labelled)))
            self._labels = {"fraud": frauds, "genuine": len(labelled) - frauds}
            self._labels["none"] = len(ids) - len(labelled)
        return self._labels


class RuleTally:
    """The scoring thread writes it. Each public table is replaced whole, so any may read them."""

    def __init__(self) -> None:
        self.version = self.unreadable = 0
        self.lists: dict[str, Version] = {}
        self.hits: Counter[tuple[str, str]] = Counter()
        """Committed hits, by rule and action."""
        self.labels: dict[tuple[str, str], int] = {}
        self.precision: dict[str, float] = {}
        self.problems: dict[tuple[str, str], bool] = {}
        self._rules: RuleSet | None = None
        self._recent: dict[str, _RecentHits] = {}
        self._reported: set[Problem] = set()
        self._review_at = 0.0

    def follow(self, rules: RuleSet) -> None:
        """Go on with these rules. One whose conditions have changed starts its precision anew."""
        before = self._rules.written if self._rules else ()
        tests = [(rule.name, rule.when) for rule in before]
        same = (
            rules.names[at] for at, it in enumerate(rules.written) if (it.name, it.when) in tests
        )
        kept = {name: self._recent[name] for name in same}
        self._recent = {name: kept.get(name) or _RecentHits() for name in rules.names}
        self._rules, self._review_at = rules, 0.0
        pairs = zip(rules.names, rules.actions, strict=True)
        self.hits = Counter({pair: self.hits[pair] for pair in pairs})

    def observe(self, result: BatchResult) -> Counter[tuple[str, str]]:
        """Remember a batch's hits, and return their counts for `commit`."""
        rules, hits = result.rule_set, Counter[tuple[str, str]]()
        for name, action, matched in zip(rules.names, rules.actions, result.rules.T, strict=True):
            if count := int(np.count_nonzero(matched)):
                hits[name, action] += count
                self._recent[name].add(result.events.id[matched])
        return hits

    def commit(self, hits: Counter[tuple[str, str]]) -> None:
        self.hits.update({pair: count for pair, count in hits.items() if pair in self.hits})

    def review_if_due(self, book: LabelBook) -> None:
        if self._rules is None or time.monotonic() < self._review_at:
            return
        self._review_at = time.monotonic() + _REVIEW_EVERY_S
        counts = {name: recent.labels(book) for name, recent in self._recent.items()}
        self.labels = {(name, it): own[it] for name, own in counts.items() for it in own}
        known = {name: (it["fraud"], it["fraud"] + it["genuine"]) for name, it in counts.items()}
        self.precision = {name: frauds / of for name, (frauds, of) in known.items() if of}
        self._report(self._rules)

    def _report(self, rules: RuleSet) -> None:
        problems = rules.problems(_EVENTS_TO_JUDGE)
        for problem in (it for it in problems if it not in self._reported):
            if problem.kind == "inactive":
                log.error("rule_inactive", rule=problem.rule, cause=problem.sentence)
            else:
                log.warning("rule_never_met", rule=problem.rule, cause=problem.sentence)
        self._reported = set(problems)
        found = {(it.rule, it.kind) for it in problems}
        self.problems = {(n, kind): (n, kind) in found for n in rules.names for kind in PROBLEMS}
