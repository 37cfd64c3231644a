"""Errors that reach the user as one message and an exit status."""

import difflib
from collections.abc import Iterable


class Failure(Exception):
    """The job cannot go on. The message says why and what to do."""

    status = 1


class SettingsError(Failure):
    """The job cannot work as it was asked for: a setting, or a file that one names, is wrong."""

    status = 2


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: its nearest known one, if any is near."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
