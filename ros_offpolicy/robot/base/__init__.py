"""`base_policy`: a controller that a lab already has. It is frozen, and known by its label."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.imports import require
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.model import Model
from ros_offpolicy.core.options import SERVERS, BasePolicy

_WEIGHTS_BESIDE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
"""In an ONNX file, this comes before the name of each file that holds weights. Robots have no library that reads it."""
_IN_A_LEROBOT_RUN = ("", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")
_MEANINGS = {"inputs", "constants", "image_size", "pixel_range", "output", "units"}
_AS_IF_UNSET = (("units", "robot"), ("output", 0), ("pixel_range", 255))
"""A stored run that names none of these acted so."""
SERVER = "a policy server"
LEROBOT = "a LeRobot policy"


class Description(Model):
    """What a source says about itself. `serve` passes it on."""

    label: str
    takes: dict[str, list[int | None]] | None = None
    """The shape of each input, with None for a size that may be any. Without it, the source takes what it is given."""
    gives: list[int] | None = None
    """The shape of its output, where that is known."""
    is_code: bool = False
    spaces: dict[str, Any] | None = None
    """Those of a policy of ours."""
    probes: tuple[list[float], list[float]] | None = None
    """The actions of a foreign network for ordinary inputs, and for huge ones. They hint at its units."""


class Source(Protocol):
    """It knows nothing of the robot, so it may as well run on another computer. One thread makes all its calls."""

    description: Description

    def open(self, agent: int) -> None:
        """Before an agent's first call. It may take long."""

    def __call__(self, agent: int, observation: dict[str, Any], first: bool) -> Any:
        """An action or a chunk of them. `first` says that an episode has begun since the agent's last call."""


def lerobot_folder(source: str) -> Path | None:
    folders = (Path(source).expanduser() / inner for inner in _IN_A_LEROBOT_RUN)
    return next((folder for folder in folders if (folder / "model.safetensors").is_file()), None)


def kind_of(source: str) -> Literal["server", "python", "lerobot", "file"]:
    if source.startswith(SERVERS):
        return "server"
    if re.fullmatch(r"https?://.*|[\w.-]+:\d+", source) and not Path(source).exists():
        raise SettingsError(f"'{source}' is no file; a policy server is given as ws://HOST:PORT")
    if re.fullmatch(r"[\w.]+:[\w.]+", source) and not Path(source).exists():
        return "python"
    return "lerobot" if lerobot_folder(source) else "file"


def is_file(source: str) -> bool:
    """An ONNX file or a run's folder. Any other source runs code, or is sent the observations."""
    return kind_of(source) == "file"


def label_of(source: str) -> str:
    """As far as this host can tell without loading it. Whatever follows an `@` is a fingerprint."""
    if (kind := kind_of(source)) != "file":
        known = {"server": SERVER, "lerobot": LEROBOT}
        return known.get(kind) or "@".join(filter(None, [source, fingerprint(source)]))
    path = Path(policy_file(source))
    try:
        digest = hashlib.sha256(model := path.read_bytes())
        for name in sorted({model[m.end() : m.end() + m[1][0]] for m in _WEIGHTS_BESIDE.finditer(model)}):
            digest.update((path.parent / name.decode()).read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {error.filename}: {error.strerror}") from error
    return f"the ONNX file {digest.hexdigest()[:12]}"


def label_for(spec: BasePolicy, label: str = "") -> str:
    """With the settings that change how it acts. By default, `label` is its source's as far as this host can tell."""
    given = spec.model_dump(include=_MEANINGS, exclude_defaults=True, exclude={"units": {"calibration"}})
    given = {key: value for key, value in given.items() if (key, value) not in _AS_IF_UNSET}
    name, at, mark = (label or label_of(spec.source)).partition("@")
    options = f" with {json.dumps(given, sort_keys=True)}".replace("@", " at ") * bool(given)
    return f"{name}{options}{at}{mark}"


def change_of_base(then: str, now: str, despite: Sequence[str]) -> str:
    """A sentence if the two labels are not of one base policy."""
    name, other = then.partition("@")[0], now.partition("@")[0]
    if then == now or (name == other and ("@" not in then or "@" not in now or "base_policy" in despite)):
        return ""
    if name != other:
        return f"base_policy was {name or 'not set'}, but is {other or 'not set'} here"
    what = (
        "the model of the base_policy" if name.startswith((SERVER, LEROBOT)) else f"the code of the base_policy {name}"
    )
    return f"{what} has changed (if it still acts the same, say so with same_task_despite:='[base_policy]')"


def open_source(spec: BasePolicy, probe: bool = True) -> Source:
    """Each kind is imported only by those who use it. Without `probe`, a file is not run."""
    kind = kind_of(spec.source)
    if kind != "file" and (spec.pixel_range or (spec.output is not None and kind != "server")):
        raise SettingsError("base_policy.pixel_range and output are for an ONNX file, on the host that runs it")
    if kind == "server":
        require("remote")
        from ros_offpolicy.robot.base.client import Client

        return Client(spec)
    if kind == "python":
        from ros_offpolicy.robot.base.python import PythonCode

        return PythonCode(spec.source, label_of(spec.source))
    if folder := lerobot_folder(spec.source):
        from ros_offpolicy.robot.base.lerobot import LeRobotPolicy

        return LeRobotPolicy(folder)
    from ros_offpolicy.robot.base.onnx_file import OnnxFile

    return OnnxFile(Path(policy_file(spec.source)), label_of(spec.source), spec, probe)
