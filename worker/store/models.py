"""The deployment's models: the recent ones, newest first, and the pin."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import structlog
from redis import Redis

from worker.detection.scoring.model import Model
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.model_file import read_model
from worker.store.redis import connect, redis_key

log = structlog.get_logger()


@dataclass(frozen=True)
class Catalog:
    """The stored models at one moment."""

    manifest: Manifest

    @property
    def entries(self) -> dict[str, Entry]:
        """By model name, newest first. An entry's `about["summary"]` is the model's summary."""
        return {entry.about["name"]: entry for entry in self.manifest.entries}

    @property
    def pinned(self) -> str | None:
        return self.manifest.pinned

    @property
    def serving(self) -> str | None:
        return self.pinned or next(iter(self.entries), None)

    def resolve(self, prefix: str) -> str:
        """Return the one model name that starts with `prefix`, or raise `SetupError`."""
        names = [name for name in self.entries if name.startswith(prefix)]
        if len(names) != 1:
            fault = "Several stored models start" if names else "No stored model starts"
            raise SetupError(f"{fault} with {prefix!r}: see `fraud-worker model list`.")
        return names[0]


class Models:
    """Stores, loads and pins models. Every method may raise `StoreUnavailable`."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._blobs = BlobStore(redis, redis_key(settings, "models"))
        self._keep = settings.redis.keep_models

    def catalog(self) -> Catalog:
        return Catalog(self._blobs.manifest())

    def load(self, entry: Entry) -> Model:
        """Load one model. Raises `Damaged` if its data is gone or changed."""
        return Model.from_arrays(self._blobs.read(entry))

    def named(self, prefix: str | None = None) -> Model:
        """Load the model whose name starts with `prefix`. None or "serving" is the serving one."""
        catalog = self.catalog()
        if catalog.serving is None:
            raise SetupError("No model is stored yet: run the worker until its warm-up ends.")
        name = catalog.resolve(prefix if prefix and prefix != "serving" else catalog.serving)
        try:
            return self.load(catalog.entries[name])
        except Damaged as damage:
            raise SetupError(f"Model {name} is damaged ({damage}): choose another.") from None

    def load_serving(self, catalog: Catalog) -> Model | None:
        """Load the pinned or newest model. If it is damaged, load the newest intact one."""
        entries = catalog.entries
        for name in sorted(entries, key=lambda name: name != catalog.serving):
            try:
                return self.load(entries[name])
            except Damaged as damage:
                log.error("model_damaged", model=name, cause=str(damage))
        return None

    def publish(self, model: Model, *, after: Catalog | None = None) -> Catalog | None:
        """Make this the newest model. With `after`, only if nothing has changed since then."""
        return self._add(model, lambda now: now if after is None or now == after.manifest else None)

    def add_without_serving(self, model: Model) -> None:
        """Store a model just behind the newest, where it can be pinned but does not serve."""
        self._add(model, lambda now: None if model.name in Catalog(now).entries else now, rank=1)

    def reinstate(self, model: Model, seen: Catalog) -> None:
        """Put back the serving model and its pin, if Redis is still behind what was `seen`."""
        revision = seen.manifest.revision
        pinned = model.name if seen.pinned else None

        def base(now: Manifest) -> Manifest | None:
            behind = now.revision < revision or not now.entries
            return Manifest(now.entries, pinned, revision) if behind else None

        self._add(model, base)

    def pin(self, prefix: str | None = None) -> str:
        """Make every worker use one model, by default the serving one. Returns its name."""
        name = self.named(prefix).name
        self._blobs.change(
            lambda now: msgspec.structs.replace(now, pinned=Catalog(now).resolve(name))
        )
        return name

    def unpin(self) -> bool:
        """Let the newest model serve and refits resume. False if none was pinned."""
        changed = self._blobs.change(
            lambda now: msgspec.structs.replace(now, pinned=None) if now.pinned else None
        )
        return changed is not None

    def _add(
        self, model: Model, base: Callable[[Manifest], Manifest | None], rank: int = 0
    ) -> Catalog | None:
        def place(now: Manifest, entry: Entry) -> Manifest | None:
            if (manifest := base(now)) is None:
                return None
            entries = [it for it in manifest.entries if it.about["name"] != model.name]
            entries.insert(rank, entry)
            pinned = [it for it in entries[self._keep :] if it.about["name"] == manifest.pinned]
            return msgspec.structs.replace(manifest, entries=(*entries[: self._keep], *pinned))

        about = {"name": model.name, "summary": model.summary()}
        manifest = self._blobs.add(model.to_arrays(), about, place)
        return Catalog(manifest) if manifest else None


def open_model(settings: Settings, name: str | None) -> Model:
    """Load a model as `Models.named` does, or from a file if `name` has a dot or a slash."""
    if name and not name.isalnum():
        return read_model(Path(name))
    return Models(connect(settings), settings).named(name)
