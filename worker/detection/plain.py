"""Nesting one object's plain arrays inside another's."""

from worker.arrays import Arrays


def nest(**parts: Arrays) -> Arrays:
    return {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}


def unnest(arrays: Arrays, part: str) -> Arrays:
    """The arrays that `nest` put under `part`; empty if there were none."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
