"""Errors that reach the user as one message and an exit status."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NOT_THE_USERS = (PACKAGE, "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))


class Failure(Exception):
    """The job cannot go on. The message says why and what to do."""

    status = 1


class SettingsError(Failure):
    """The job cannot work as it was asked for: a setting, or a file that one names, is wrong."""

    status = 2


class Interrupted(Exception):
    """The robot may not, or no longer, do what it was doing. The message says why."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: its nearest known one, if any is near."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


def is_the_users(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS)


def blame(error: BaseException) -> str:
    """An exception on one line, with the user's own frames that led to it; else with where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    while frames and not frames[0].filename.startswith(PACKAGE):
        del frames[0]
    shown = [frame for frame in frames if is_the_users(frame.filename)][-6:]
    if not (shown or isinstance(error, Failure)):
        shown = [frame for frame in frames[-1:] if not frame.filename.startswith((PACKAGE, "<"))]
    places = ", then ".join(f"{frame.name} at {frame.filename}:{frame.lineno} `{frame.line}`" for frame in shown)
    text = " ".join(str(error).splitlines())
    return f"{'' if isinstance(error, Failure) else f'{type(error).__name__}: '}{text}{f' (in {places})' * bool(shown)}"
