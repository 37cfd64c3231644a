"""Calls of the user's functions, timed so that a slow one can be named.

A look at the stack is not enough: while a function holds the GIL, no other thread can look.
"""

import math
import time
from collections.abc import Callable
from typing import Any

_RECENT_SECONDS = 1.0
_calls: dict[str, list[tuple[float, float]]] = {}
"""When each function's latest two calls began and ended."""


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    code = getattr(function, "__code__", None)
    name = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else type(function).__name__
    spans = _calls.setdefault(name, [])

    def call(*arguments: Any) -> Any:
        began = time.monotonic()
        spans[:] = *spans[-1:], (began, math.inf)
        try:
            return function(*arguments)
        finally:
            spans[-1] = began, time.monotonic()

    return call


def slow_call(seconds: float) -> str:
    """The innermost function that has just run for so long, or still does; or nothing."""
    now = time.monotonic()
    slow = [
        (began, name)
        for name, spans in list(_calls.items())
        for began, ended in list(spans)
        if min(ended, now) - began >= seconds and now - ended < _RECENT_SECONDS
    ]
    return max(slow, default=(0, ""))[1]
