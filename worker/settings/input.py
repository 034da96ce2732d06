"""How a record or a row maps to an event."""

from worker.settings.section import Section


class InputSettings(Section):
    features: tuple[str, ...] | None = None
