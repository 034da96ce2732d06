"""Tables whose keys have dots in them."""

from typing import Any


def flattened(table: Any, prefix: str = "") -> Any:
    """TOML reads an unquoted `a.b = 1` as a table within a table. This makes it "a.b" again."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
