"""Bringing the records that earlier releases stored to the present format."""

from typing import Any

WEIGHTS_FORMAT = 3


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Formats 2 and 3 added fields whose defaults mean what the earlier formats meant without them."""
    return record | {"format": WEIGHTS_FORMAT}
