"""One line of `check`."""

from typing import NamedTuple


class Finding(NamedTuple):
    fine: bool | None
    """None for a warning."""
    name: str
    text: str
    remedy: str = ""
    """Empty where `text` says it."""
