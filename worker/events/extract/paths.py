"""Parse the paths in the settings, such as "$.card.id | pan", and resolve them in a record."""

import re

from worker.settings.input import InputSettings

Steps = tuple[str, ...]

TOP = "$"
"""The record itself. A path that starts with it is not relative to the event."""


def alternatives(path: str) -> list[str]:
    """Split "a | b" into its choices. b is read where a is absent."""
    return [choice.strip() for choice in path.split(" | ")]


def steps_of(path: str) -> Steps:
    """Split a path at its dots, except those escaped with a backslash."""
    return tuple(step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", path) if path)


def path_of(steps: Steps) -> str:
    return ".".join(step.replace(".", "\\.") for step in steps)


def list_steps(settings: InputSettings) -> Steps:
    """The keys that lead from the top of a record to its event or list of events."""
    steps = steps_of(settings.events)
    return steps[1:] if steps[:1] == (TOP,) else steps


def routes(path: str, settings: InputSettings) -> list[tuple[bool, Steps]]:
    """List the places to look for a path, best first, as (from the record's top?, keys)."""
    found = []
    for steps in map(steps_of, alternatives(path)):
        from_top = steps[0] == TOP and len(steps) > 1
        steps = steps[from_top:]
        if settings.envelope:
            # Kafka Connect wraps a change in "payload" when it sends the schema with it.
            steps = steps if from_top else ("after", *steps)
            found += [(True, steps), (True, ("payload", *steps))]
        else:
            found.append((from_top or not (settings.events or settings.function), steps))
    return found
