"""What a backtest was run on and with, so that it can be repeated. Nothing here is a secret."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from threading import Event
from typing import Any, Self

import numpy as np

from worker.arrays import Floats
from worker.backtest.threads import side_thread
from worker.card_numbers import card_number_of, redacted, redacted_values, stars
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.native.splitmix import GAMMA
from worker.settings import Settings

_PUBLIC_SECTIONS = {"seed", "forest", "alerts", "history"}
_PRIVATE_INPUT = {"registry", "registry_url", "card_secret", "card_secret_file"}
_BLOCK_BYTES = 2**22


class EventDigest:
    """Hashes of the replayed events and of their labels, whatever format they came in."""

    def __init__(self) -> None:
        self._events, self._labels = hashlib.sha256(), hashlib.sha256()

    def add(self, events: EventBatch, labels: Floats) -> None:
        # Folding each event into one word first leaves a third as much to hash.
        words = events.id.copy()
        for column in (events.time, np.fmax(events.amount, -np.inf)):
            words *= np.uint64(GAMMA)
            words ^= words >> np.uint64(32)
            words += column.view(np.uint64)
        self._events.update(words.data)
        self._labels.update(np.fmin(labels, 2).astype(np.uint8).data)

    def hashes(self) -> dict[str, str]:
        return {"events_hash": self._events.hexdigest(), "labels_hash": self._labels.hexdigest()}


class FileHashes:
    """Works out the SHA-256 of each input file while the replay runs."""

    def __init__(self, roles: Mapping[Path, str]) -> None:
        self._abandoned, self._thread = Event(), side_thread("hashing")
        self._files = [self._thread.submit(self._describe, *it) for it in roles.items()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        self._thread.shutdown(cancel_futures=True)

    def result(self) -> list[dict[str, Any]]:
        return [described.result() for described in self._files]

    def _describe(self, path: Path, role: str) -> dict[str, Any]:
        described = {"role": role, "name": redacted(path.name), "bytes": None, "sha256": None}
        if not path.is_file():  # A pipe can be read only once.
            return described
        digest, block = hashlib.sha256(), memoryview(bytearray(_BLOCK_BYTES))
        try:
            with path.open("rb", buffering=0) as file:
                while not self._abandoned.is_set() and (size := file.readinto(block)):
                    digest.update(block[:size])
                return described | {"bytes": file.tell(), "sha256": digest.hexdigest()}
        except OSError as error:
            raise SetupError(f"Can't read {path}: {error.strerror}.") from None


def provenance(
    settings: Settings, options: Mapping[str, Any], inputs: Mapping[str, Any]
) -> dict[str, Any]:
    """The contents of provenance.json. `options` are the command's, by their names there."""
    return {
        "version": version("fraud-worker"),
        "input": dict(inputs),
        "options": redacted_values({name: it for name, it in options.items() if it is not None}),
        "settings": _public_settings(settings),
        "mapping": _mapping(settings),
    }


def _public_settings(settings: Settings) -> Any:
    """The detection settings. The other sections hold addresses and secrets."""
    shown = settings.model_dump(
        mode="json", include=_PUBLIC_SECTIONS, exclude_none=True, by_alias=True
    )
    for rule in shown["alerts"]["rules"]:
        if "card" in rule["when"] and "card" not in settings.input.tokens:
            rule["when"]["card"] = _without_numbers(rule["when"]["card"])
    return redacted_values(shown)


def _mapping(settings: Settings) -> Any:
    """What was set in `[input]`."""
    shown = settings.input.model_dump(mode="json", exclude=_PRIVATE_INPUT, exclude_unset=True)
    for name in {"keep", "skip", "refunds"} & shown.keys():
        shown[name] = _without_numbers(shown[name])
    return redacted_values(shown)


def _without_numbers(cards: Any) -> Any:
    """Mask the card numbers in a condition, even those that are not valid."""
    if isinstance(cards, dict):
        return {key: _without_numbers(value) for key, value in cards.items()}
    if isinstance(cards, list):
        return list(map(_without_numbers, cards))
    return stars(number) if (number := card_number_of(str(cards))) else cards
