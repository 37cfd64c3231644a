"""`base_policy`: a controller that a lab already has. It is frozen, and known by its label."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.spaces import Arrays
from ros_offpolicy.core.view import View

_WEIGHTS_BESIDE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
"""In an ONNX file, this comes before the name of each file that holds weights. Robots have no library that reads it."""


class Base(Protocol):
    label: str

    def begin(self, agent: int) -> None:
        """An episode begins."""

    def replan(self, agent: int) -> None:
        """The robot did not do what it was told, so actions that were planned ahead no longer fit."""

    def act(self, agent: int, view: View, inputs: Arrays) -> np.ndarray:
        """The action, within its bounds. `inputs` are a batch of one. Raises Failure."""


def is_code(source: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", source)) and not Path(source).exists()


def label_of(source: str) -> str:
    """`module:name`, with a fingerprint if this host has its source; or the hash of an ONNX file and its weights."""
    if is_code(source):
        return "@".join(filter(None, [source, fingerprint(source)]))
    path = Path(policy_file(source))
    try:
        digest = hashlib.sha256(model := path.read_bytes())
        for name in sorted({model[m.end() : m.end() + m[1][0]] for m in _WEIGHTS_BESIDE.finditer(model)}):
            digest.update((path.parent / name.decode()).read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {error.filename}: {error.strerror}") from error
    return f"the ONNX file {digest.hexdigest()[:12]}"


def change_of_base(then: str, now: str, despite: Sequence[str]) -> str:
    """A sentence if the two labels are not of one base policy."""
    unknown_code = "@" not in then or "@" not in now or "base_policy" in despite
    if then == now or (unknown_code and then.partition("@")[0] == now.partition("@")[0]):
        return ""
    if then.partition("@")[0] != now.partition("@")[0]:
        return (
            f"base_policy was {then.partition('@')[0] or 'not set'}, but is {now.partition('@')[0] or 'not set'} here"
        )
    return (
        f"the code of the base_policy {now.partition('@')[0]} has changed "
        "(if it still acts the same, say so with same_task_despite:='[base_policy]')"
    )


def load_base(spec: BasePolicy, view: View, closing: Callable[[], bool] = bool) -> Base:
    """A wait for Python code is given up once `closing` is true."""
    if is_code(spec.source):
        from ros_offpolicy.robot.base.code import CodeBase

        return CodeBase(spec, label_of(spec.source), closing)
    from ros_offpolicy.robot.base.onnx_file import OnnxBase

    return OnnxBase(Path(policy_file(spec.source)), label_of(spec.source), view)
