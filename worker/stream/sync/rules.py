"""Keep this worker's rules and lists in step with those in Redis. Scoring never waits for them."""

from functools import partial
from typing import NamedTuple

import structlog
from redis import Redis

from worker.arrays import Arrays
from worker.detection.alerting.rules import RuleSet
from worker.detection.detector import Detector
from worker.detection.state.markers import Markers
from worker.events.card_names import CardNames
from worker.native.key_set import KeySet
from worker.settings import Settings
from worker.settings.fields import table_of
from worker.settings.rules import Rule
from worker.store.codec import Damaged
from worker.store.rule_erasure import erase_from_rules
from worker.store.rules import RULES, RuleStore, Stored, Version, in_force
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_SYNC_EVERY_S = 0.5


class Serving(NamedTuple):
    """What this worker should apply now."""

    rules: RuleSet
    versions: list[Version]
    unreadable: int
    """How many of the versions in force are damaged. An earlier one serves, if there is any."""


class _Held(NamedTuple):
    stored: Stored
    arrays: Arrays
    rules: tuple[Rule, ...]
    sets: dict[str, KeySet]
    """A list's sets, by array. Each is built when a rule first needs it."""


class SharedRules:
    """Fetches and compiles the rules. Its calls block, so they run in the background."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._store, self._settings = RuleStore(redis, settings), settings
        self._secret = CardNames(settings.input, may_number=False).fingerprint
        self._held: dict[str, _Held] = {}
        self._damaged: set[str] = set()
        self._served: object = None
        self._stored: list[Stored] = []
        self._erased: set[tuple[str, int, float]] = set()

    def sync(self) -> Serving | None:
        """Return new rules if anything has changed. Put back whatever Redis has lost."""
        self._stored = stored = self._store.stored()
        self._follow(RULES, stored)
        uses = self._store.uses({name: it.stored for name, it in self._held.items()})
        wanted = {RULES, *(name for name, _ in uses)}
        self._held = {name: it for name, it in self._held.items() if name in wanted}
        for name in sorted(wanted - {RULES}):
            self._follow(name, stored)
        current = in_force(it for it in stored if it.version.name in wanted).values()
        unreadable = sum(it.entry.id in self._damaged for it in current)
        versions = [it.stored.version for it in self._held.values()]
        if (versions, unreadable) == self._served:
            return None
        self._served = versions, unreadable
        return Serving(self._compiled(uses), versions, unreadable)

    def sync_or_erase(self, markers: Markers) -> Serving | None:
        """Sync, and if nothing is new, erase forgotten cards that a restored backup has brought."""
        if (serving := self.sync()) or not len(markers):
            return serving
        checked = {(it.entry.id, len(markers), markers.times.max()): it for it in self._stored}
        unchecked = [it for key, it in checked.items() if key not in self._erased]
        for version in erase_from_rules(self._store, markers, unchecked):
            log.info("cards_erased_from_rules", what=version.title, version=version.number)
        self._erased = set(checked)
        return None

    def _follow(self, name: str, stored: list[Stored]) -> None:
        """Hold the latest version that can be read."""
        held = self._held.get(name)
        own = sorted((it for it in stored if it.version.name == name), key=_since, reverse=True)
        if held and (not own or _since(own[0]) < _since(held.stored)):
            self._store.reinstate(held.stored.version, held.arrays)
            log.warning(
                "rules_reinstated", what=held.stored.version.title, **_facts(held.stored.version)
            )
        for it in own:
            is_news = held is None or _since(it) > _since(held.stored)
            if is_news and it.entry.id not in self._damaged and self._fetch(it):
                return

    def _fetch(self, stored: Stored) -> bool:
        version = stored.version
        try:
            arrays, rules = self._store.read(stored)
        except Damaged as damage:
            self._damaged.add(stored.entry.id)
            log.error("rules_damaged", what=version.title, **_facts(version), cause=str(damage))
            return False
        self._held[version.name] = _Held(stored, arrays, rules, {})
        return True

    def _compiled(self, uses: set[tuple[str, str]]) -> RuleSet:
        lists = {}
        for name, field in uses:
            held = self._held.get(name)
            if held and self._serves(held.stored.version, field):
                array = held.stored.version.fields[field]
                if array not in held.sets:
                    held.sets[array] = KeySet(held.arrays[array])
                lists[name, field] = held.sets[array]
        live = self._held[RULES].rules if RULES in self._held else ()
        return RuleSet((*self._settings.alerts.rules, *live), self._settings.input, lists)

    def _serves(self, version: Version, field: str) -> bool:
        """Whether a list has keys for the field that were not hashed with another secret."""
        is_hashed = table_of(field) == "entities" or (field == "card" and version.secret)
        return field in version.fields and (not is_hashed or version.secret == self._secret)


def _since(stored: Stored) -> float:
    return stored.version.since


def _facts(version: Version) -> dict[str, int]:
    return {"version": version.number, "count": version.count}


class LiveRules:
    """Gives the detector its rules, from the scoring thread.

    The first are fetched at once, so that no event is scored without them after a restart.
    """

    def __init__(self, detector: Detector, shared: SharedRules, status: Status) -> None:
        self._detector, self._shared, self._status = detector, shared, status
        self._background: BackgroundJob[Serving] = BackgroundJob(
            "rules_update", status, _SYNC_EVERY_S
        )
        self._versions: list[Version] = []
        self._serve(shared.sync())

    def update(self) -> None:
        self._serve(self._background.take())
        if self._background.due:
            markers = self._detector.labels.markers
            self._background.start(partial(self._shared.sync_or_erase, markers))
        self._status.rules.review_if_due(self._detector.labels)

    def _serve(self, serving: Serving | None) -> None:
        if serving is None:
            return
        self._detector.policy.rules, tally = serving.rules, self._status.rules
        for version in (it for it in serving.versions if it not in self._versions):
            if version.name == RULES:
                log.info("rules_serving", **_facts(version))
            else:
                log.info("list_serving", list=version.name, **_facts(version))
        self._versions = serving.versions
        tally.follow(serving.rules)
        tally.unreadable = serving.unreadable
        tally.version = next((it.number for it in serving.versions if it.name == RULES), 0)
        tally.lists = {it.name: it for it in serving.versions if it.name != RULES}
