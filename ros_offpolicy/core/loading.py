"""Settings from a YAML file and `key:=value` arguments."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.core.literals import parse_literal
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.placeholders import PLACEHOLDER
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.zoo import translated

# On the command line these are taken as typed: `run_dir:=007` and `run_dir:="try #2"` name folders.
_TEXT = ("config", "env", "run_dir", "policy", "robot", "namespace", "outbox_dir", "initial_policy", "record_dir")
UNKNOWN = "FILL_IN"
"""What `init` writes for a value that it cannot know."""


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader, except that a repeated key is an error, `3e-4` is a number and `{index}` is text."""

    def __init__(self, text: bytes | str) -> None:
        super().__init__(text)
        self._braces = {at for found in PLACEHOLDER.finditer(self.buffer) for at in (found.start(), found.end() - 1)}

    def peek(self, index: int = 0) -> str:
        """The scanner finds a value's extent through this, and then takes its text as it stands."""
        return "_" if self.index + index in self._braces else super().peek(index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would read as numbers."""


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
    _side.yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith("timestamp")]
        for first, resolvers in _side.yaml_implicit_resolvers.items()
    }


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        problem = "a tab; YAML takes only spaces" if "'\\t'" in str(error.problem) else error.problem
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(f"{source}, line {line}: {problem}") from error
    except yaml.YAMLError as error:
        raise SettingsError(f"{source} is not UTF-8 text; save it as UTF-8 ({' '.join(str(error).split())})") from error


def to_yaml(settings: Settings, without: Collection[str] = ()) -> str:
    values = {key: value for key, value in settings.dump().items() if key not in without}
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    """`key:=value` words as a mapping from dotted names to values."""
    values = {}
    for argument in arguments:
        key, separator, text = argument.partition(":=")
        if not separator or not key:
            raise SettingsError(f"cannot read '{argument}': settings are given as key:=value")
        as_typed = key in _TEXT or (key == "demonstrations.runs" and not text.startswith("["))
        values[key] = (text or None) if as_typed else parse_yaml(text, f"the value of {key}")
    return values


def shipped(name: str = "") -> Path:
    """A file of `config/`: beside the package in a checkout, else under the prefix that it is installed in."""
    package = Path(__file__).resolve().parents[1]
    if (package.parent / "package.xml").is_file():
        return package.parent / "config" / name
    folders = [parent / "share/ros_offpolicy/config" for parent in package.parents]
    return next((folder for folder in folders if folder.is_dir()), folders[0]) / name


def read_config(name: str) -> dict[str, Any]:
    """The values in the file at the path `name`, or in the shipped config of that name."""
    candidates = (Path(name).expanduser(), shipped(name), shipped(f"{name}.yaml"))
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        names = sorted(path.stem for path in shipped().glob("*.yaml"))
        raise SettingsError(f"config: '{name}' is neither a file nor one of {', '.join(names)}{suggest(name, names)}")
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold `key: value` lines, such as `env: Pendulum-v1`")
    values.pop("bfloat16", None)  # the stored settings of release 0.1 have it
    return values


def with_overrides(values: dict[str, Any], overrides: dict[str, Any]) -> Settings:
    """Settings from `values`, with each dotted name of `overrides` set."""
    values = copy.deepcopy(values)
    if "total_transitions" in overrides and isinstance(values.get("hyperparameters"), dict):
        values["hyperparameters"].pop("n_timesteps", None)
    if isinstance(values.get("base_policy"), dict) and isinstance(overrides.get("base_policy"), str):
        overrides = {"base_policy.source" if name == "base_policy" else name: v for name, v in overrides.items()}
    for name, value in sorted(overrides.items()):
        *path, last = name.split(".")
        place: Any = values
        for key in path:
            place = _enter(place, key, name)
        place[_index(place, last, name)] = copy.deepcopy(value)
    if unknown := list(_unknown(values)):
        raise SettingsError(f"{', '.join(unknown)}: replace {UNKNOWN} with your robot's value; its comment says which")
    return translated(values)


def _unknown(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknown(inner, f"{path}.{key}")
    elif isinstance(value, str) and value == UNKNOWN:
        yield path[1:]


def _index(place: Any, key: str, name: str) -> Any:
    if isinstance(place, dict):
        return key
    if isinstance(place, list) and key.isdigit() and int(key) < len(place):
        return int(key)
    raise SettingsError(f"cannot set {name}: there is no '{key}' inside {place!r}")


def _enter(place: Any, key: str, name: str) -> Any:
    index = _index(place, key, name)
    inner = place.get(index) if isinstance(place, dict) else place[index]
    if inner is None or isinstance(inner, bool):
        inner = {}
    elif key == "robots" and isinstance(inner, int):
        inner = {"robot": {"count": inner}}
    elif key == "success" and (inner == "manual" or (name.endswith(".classifier") and isinstance(inner, dict))):
        inner = {}
    elif key == "base_policy" and isinstance(inner, str):
        inner = {"source": inner}
    elif isinstance(inner, str) and inner.startswith(("dict(", "{")):
        try:
            inner = parse_literal(inner)
        except ValueError as error:
            raise SettingsError(f"{key}: {error}") from error
    place[index] = inner
    return inner


def config_values(overrides: dict[str, Any], default_config: str | None = None) -> dict[str, Any]:
    """Those in `config`, else in a resumed run's own, else in `default_config`."""
    config = overrides.get("config")
    if config is None and overrides.get("resume") and overrides.get("run_dir"):
        stored = Path(overrides["run_dir"]).expanduser() / "config.yaml"
        config = str(stored) if stored.is_file() else None
    if config is None and "env" not in overrides:
        config = default_config
    return read_config(config) if config else {}


def load_settings(overrides: dict[str, Any], default_config: str | None = None) -> Settings:
    """Settings from `config_values`, with the other overrides on top."""
    others = {name: value for name, value in overrides.items() if name != "config"}
    values = config_values(overrides, default_config)
    described = any(name.startswith("base_policy.") for name in others)
    if described and others.get("policy") and not values.get("base_policy") and "base_policy" not in others:
        others.setdefault("base_policy.source", others["policy"])  # such as the units of a foreign file
    return with_overrides(values, others)


def pinned_policy(run: Path) -> int:
    """Read by itself, since the run's other settings may be ones that are now refused."""
    config = run / "config.yaml"
    values = read_config(str(config)) if config.is_file() else {}
    return validate(Settings, {"pinned_policy": values.get("pinned_policy", 0)}).pinned_policy


def policy_file(target: str, pinned: int | None = None) -> str:
    """A run's folder stands for its pinned policy, or else the one that it recommends."""
    path = Path(target).expanduser()
    if path.is_dir():
        pinned = pinned_policy(path) if pinned is None else pinned
        path /= f"policies/{pinned}.onnx" if pinned else "policy.onnx"
    if not path.exists():
        raise SettingsError(f"there is no policy file {path}")
    return str(path)
