"""The live rules and the lists, in numbered versions under one manifest.

So one read tells a worker what is in force, and no change can leave a rule without its list.
"""

import hashlib
import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from pydantic import ValidationError
from redis import Redis

from worker.arrays import Arrays, Keys
from worker.detection.alerting.rules import list_uses, require_addable, without_card_numbers
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.lists.keys import KeyList, without_cards
from worker.settings import Settings
from worker.settings.rules import Rule, RuleFile
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.redis import redis_key

RULES = ""
"""The name under which the rules are stored. No list can have it."""
MOST_LISTS = 100
_KEPT_RULES, _KEPT_LISTS = 20, 5


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of the rules or of a list."""

    name: str
    count: int
    digest: str
    number: int = 0
    since: float = 0.0
    """When it was last put in force. It rises with each change, whatever the clocks say."""
    replaced: int = 0
    """The number of the version that was in force when this one was stored."""
    uses: tuple[tuple[str, str], ...] = ()
    """Of the rules: each list that they test, with the field."""
    fields: dict[str, str] = {}
    """Of a list: the array that holds each field's keys. Fields with the same keys share one."""
    secret: str = ""
    """Of a list: the fingerprint of the card secret."""

    @property
    def title(self) -> str:
        return title_of(self.name)

    @property
    def may_hold_cards(self) -> bool:
        """A list of merchants doesn't, though one of them may have a card's name."""
        return self.name == RULES or "card" in self.fields


class Stored(NamedTuple):
    version: Version
    entry: Entry


def title_of(name: str) -> str:
    return "the rules" if name == RULES else f"the list {name}"


def in_force(stored: Iterable[Stored]) -> dict[str, Stored]:
    """Pick the version of each name that was put in force last."""
    return {it.version.name: it for it in sorted(stored, key=lambda it: it.version.since)}


def _rules_in(arrays: Arrays) -> tuple[Rule, ...]:
    """Decode a version's rules. A list has none."""
    if "rules" not in arrays:
        return ()
    try:
        return RuleFile.model_validate(json.loads(arrays["rules"].tobytes())).rules
    except ValidationError:
        raise Damaged("they need a newer release") from None


class RuleStore:
    """Every method may raise `StoreUnavailable`, and those for commands `SetupError`."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._blobs = BlobStore(redis, redis_key(settings, "rules"))
        self._settings = settings
        self._own_uses = list_uses(settings.alerts.rules, settings.input)

    def stored(self) -> list[Stored]:
        """List every version that is kept, by name, and the newest first."""
        return sorted(
            _stored(self._blobs.manifest()), key=lambda it: (it.version.name, -it.version.number)
        )

    def read(self, stored: Stored) -> tuple[Arrays, tuple[Rule, ...]]:
        """Return a version's arrays and rules. Raises `Damaged` if its data is gone or changed."""
        arrays = self._blobs.read(stored.entry)
        return arrays, _rules_in(arrays)

    def uses(self, current: Mapping[str, Stored]) -> set[tuple[str, str]]:
        """Return each list that a live rule or one of the settings tests, with the field."""
        return {*self._own_uses, *(current[RULES].version.uses if RULES in current else ())}

    def apply(self, rules: Sequence[Rule]) -> tuple[Version, bool]:
        """Replace the live rules. Also returns whether that changed anything."""
        settings = self._settings.input
        require_addable(rules, self._settings.alerts.rules, settings)
        safe = [without_card_numbers(it, settings).model_dump(exclude_none=True) for it in rules]
        arrays = {"rules": np.frombuffer(json.dumps({"rules": safe}).encode(), np.uint8)}
        uses = tuple(list_uses(rules, settings))
        return self._publish(Version(RULES, len(rules), _digest(arrays), uses=uses), arrays)

    def load_list(self, name: str, keys: KeyList) -> tuple[Version, bool]:
        """Replace a list, or add one. Also returns whether that changed anything."""
        arrays: dict[str, Keys] = {}
        fields = {}
        for field, own in keys.keys.items():
            alike = (other for other, it in arrays.items() if np.array_equal(it, own))
            fields[field] = next(alike, field)
            arrays.setdefault(fields[field], own)
        secret = CardNames(self._settings.input, may_number=False).fingerprint
        version = Version(name, keys.size, _digest(arrays), fields=fields, secret=secret)
        return self._publish(version, arrays)

    def roll_back(self, name: str, number: int | None = None) -> Version:
        """Put a kept version in force: by default, the one that the present one replaced."""
        chosen = self.find(name, number, before=True)
        self.intact(chosen)

        def edit(now: Manifest) -> Manifest:
            if chosen.entry not in now.entries:
                raise SetupError(f"Someone else has just changed {title_of(name)}: try again.")
            others = [it for it in _stored(now) if it.entry != chosen.entry]
            version = replace(chosen.version, since=_next_since(_stored(now)))
            return self._checked([*others, Stored(version, chosen.entry)], name)

        self._blobs.change(edit)
        return chosen.version

    def delete_list(self, name: str) -> None:
        """Delete every version of a list that no rule tests."""
        self.find(name)
        self._blobs.change(
            lambda now: self._checked([it for it in _stored(now) if it.version.name != name], name)
        )

    def find(self, name: str, number: int | None = None, *, before: bool = False) -> Stored:
        """Find a version by its number: by default the one in force, or the one `before` it."""
        kept = {it.version.number: it for it in self.stored() if it.version.name == name}
        if not kept:
            raise SetupError(f"Nothing is stored as {title_of(name)}.")
        if number is None:
            current = in_force(kept.values())[name].version
            number = _before(current, kept) if before else current.number
        if number not in kept:
            wanted = f"version {number}" if number else "earlier version"
            numbers = ", ".join(map(str, sorted(kept)))
            raise SetupError(f"There is no {wanted} of {title_of(name)}. Kept: {numbers}.")
        return kept[number]

    def intact(self, stored: Stored) -> tuple[Arrays, tuple[Rule, ...]]:
        """Like `read`, for a command."""
        try:
            return self.read(stored)
        except Damaged as damage:
            version = stored.version
            raise SetupError(
                f"Version {version.number} of {version.title} is damaged: {damage}."
            ) from None

    def reinstate(self, version: Version, arrays: Arrays) -> None:
        """Put back a version that Redis has lost, unless it has that one or a later one by now."""

        def place(now: Manifest, entry: Entry) -> Manifest | None:
            own = (it.version for it in _stored(now) if it.version.name == version.name)
            if any(it.since >= version.since for it in own):
                return None
            return _manifest(_with(_stored(now), Stored(version, entry)))

        self._blobs.add(arrays, {}, place)

    def rewrite(self, old: Stored, arrays: Arrays) -> None:
        """Give a version other contents, under the same number and date."""

        def place(now: Manifest, entry: Entry) -> Manifest | None:
            stored = _stored(now)
            if not (found := next((it for it in stored if it.entry.id == old.entry.id), None)):
                return None
            version = replace(found.version, digest=_digest(arrays))
            if version.name != RULES:
                version = replace(version, count=max(map(len, arrays.values())))
            if found in in_force(stored).values():  # Or workers would not fetch it again.
                version = replace(version, since=_next_since(stored))
            new = Stored(version, replace(entry, saved_at=old.entry.saved_at))
            return _manifest(new if it is found else it for it in stored)

        self._blobs.add(arrays, {}, place)

    def remove_cards(self, cards: Sequence[str]) -> Iterator[Version]:
        """Rewrite and yield each version of a list that holds one of these cards.

        A marker finds only a card's own key. A list for any field has others, as of its upper case.
        """
        for stored in (it for it in self.stored() if "card" in it.version.fields):
            with suppress(Damaged):
                arrays = self.read(stored)[0]
                keys = {field: arrays[array] for field, array in stored.version.fields.items()}
                if left := without_cards(cards, keys, self._settings.input):
                    self.rewrite(stored, {array: left[array] for array in arrays})
                    yield stored.version

    def _publish(self, version: Version, arrays: Arrays) -> tuple[Version, bool]:
        name = version.name
        if (current := in_force(self.stored()).get(name)) and self._is_same(current, version):
            return current.version, False

        def place(now: Manifest, entry: Entry) -> Manifest:
            # A swap whose answer was lost is tried again.
            stored = [it for it in _stored(now) if it.entry.id != entry.id]
            number = 1 + max(
                (it.version.number for it in stored if it.version.name == name), default=0
            )
            replaced = old.version.number if (old := in_force(stored).get(name)) else 0
            new = replace(version, number=number, since=_next_since(stored), replaced=replaced)
            return self._checked(_with(stored, Stored(new, entry)), name)

        manifest = self._blobs.add(arrays, {}, place)
        assert manifest is not None
        return in_force(_stored(manifest))[name].version, True

    def _is_same(self, stored: Stored, version: Version) -> bool:
        """A job that loads the same file every hour must not push out the older versions."""
        if replace(stored.version, number=0, since=0.0, replaced=0) != version:
            return False
        try:
            return bool(self.read(stored))
        except Damaged:
            return False

    def _checked(self, stored: Collection[Stored], changed: str) -> Manifest:
        """Make a manifest, unless the change would leave a rule without its list."""
        current = in_force(stored)
        if len(current.keys() - {RULES}) > MOST_LISTS:
            raise SetupError(f"There are {MOST_LISTS} lists already: delete one first.")
        uses = current[RULES].version.uses if changed == RULES else self.uses(current)
        for name, field in sorted(use for use in uses if changed in (RULES, use[0])):
            if name not in current or field not in current[name].version.fields:
                raise SetupError(_lacking(name, field, changed))
        return _manifest(stored)


def _lacking(name: str, field: str, changed: str) -> str:
    if changed != RULES:
        return f"A rule tests {field} against the list {name}, and would be left without it."
    return (
        f"The list {name} is not loaded for {field}: "
        f"first run `fraud-worker lists load {name} FILE --field {field}`."
    )


def _stored(manifest: Manifest) -> list[Stored]:
    return [Stored(msgspec.convert(it.about, Version), it) for it in manifest.entries]


def _manifest(stored: Iterable[Stored]) -> Manifest:
    entries = (replace(it.entry, about=msgspec.to_builtins(it.version)) for it in stored)
    return Manifest(tuple(entries))


def _with(stored: Sequence[Stored], new: Stored) -> list[Stored]:
    """Add a version, in place of any with its number, and drop those longest out of force."""
    name, number = new.version.name, new.version.number
    own = [it for it in stored if it.version.name == name and it.version.number != number]
    own.sort(key=lambda it: -it.version.since)
    others = [it for it in stored if it.version.name != name]
    return [*others, new, *own[: (_KEPT_RULES if name == RULES else _KEPT_LISTS) - 1]]


def _before(version: Version, kept: Collection[int]) -> int:
    """Choose where a rollback goes. The number just below may itself have been rolled back."""
    if version.replaced in kept:
        return version.replaced
    return max((it for it in kept if it < version.number), default=0)


def _next_since(stored: Iterable[Stored]) -> float:
    return max([time.time(), *(it.version.since + 0.001 for it in stored)])


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return digest.hexdigest()[:16]
