"""What makes two tasks the same: the settings and the code that decide what a transition means and pays.

    differences(task_of(theirs, robot), task_of(ours, robot), ours.same_task_despite)

is empty where it does not matter which of the two made a transition. To ask whether a stored run's rewards were
computed by the same rules as some settings, call `data.provenance.other_rules(journal, settings)`.
The spaces are compared apart from this, once a robot has made its environment.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.fingerprint import fingerprint
from ros_offpolicy.core.literals import with_numbers
from ros_offpolicy.core.placeholders import PLACEHOLDER
from ros_offpolicy.core.settings import TOPICS, Settings

Identity = dict[str, str]
"""Values in one spelling by dotted key, and under `CODE + name` the fingerprint of each function or class."""
CODE = "the code of "
CLASSIFIED = "success"
"""The key of an environment whose rewards a classifier replaces. In a topic environment, one stands for a person."""
_GOAL_REWARD = "hyperparameters.replay_buffer_kwargs.reward_function"
_ADDRESS = re.compile(r".*[._](topic|namespace|port|host)")
_FREE_ARGUMENT = re.compile(
    r"env_kwargs\.(?!.*(reward|penalty|cost|bonus))((\w+_)?timeout|render(_\w+)?|disable_env_checker"
    r"|max_episode_steps|max_action_change|autostart|simulator|use_sim_time|teleop|reset)"
)
_FREE_WRAPPER = re.compile(r"(gymnasium|stable_baselines3)\b.*:(TimeLimit|Monitor|Record\w+|\w*Rendering|Render\w+)")


def task_of(settings: Settings, robot: str | None, filled: bool = False) -> Identity:
    """The task that the settings give a robot. With `filled`, placeholders have that robot's values."""
    options = settings.options(robot)
    kwargs = options.env_kwargs
    with contextlib.suppress(SettingsError):  # a robot that is not listed has no {index}
        kwargs = settings.env_kwargs_of(robot) if filled else kwargs
    task = identity(options.env or "", kwargs, settings.hyperparameters.model_dump())
    return task | ({CLASSIFIED: "a classifier"} if settings.success else {})


def identity(env: str, kwargs: dict[str, Any], hyperparameters: dict[str, Any]) -> Identity:
    blocks = [block if isinstance(block, dict) else {block: {}} for block in hyperparameters.get("env_wrapper") or []]
    named = [(_import_name(name), options) for block in blocks for name, options in block.items()]
    counted = [{"name": name, **options} for name, options in named if not _FREE_WRAPPER.fullmatch(name)]
    registered = re.sub(r".*:(?=.*-v\d+$)", "", env)  # the module before an id only registers it
    kwargs = _of_topics(kwargs) if registered == TOPICS else kwargs
    parts: dict[str, Any] = {"env": registered, "env_kwargs": kwargs, "hyperparameters.env_wrapper": counted}
    parts[_GOAL_REWARD] = (hyperparameters.get("replay_buffer_kwargs") or {}).get("reward_function")
    return dict(_leaves("", parts))


def with_code(task: Identity) -> Identity:
    """With the fingerprint of each function and class that it names, as far as this host has their source."""
    names = [value for value in task.values() if re.fullmatch(r"\w[\w.]*:[\w.]+", value)]
    return task | {CODE + name: found for name in names if (found := fingerprint(name))}


def code_in(task: Identity) -> Identity:
    return {key: value for key, value in task.items() if key.startswith(CODE)}


def differences(theirs: Identity, ours: Identity, despite: Sequence[str] = ()) -> dict[str, str]:
    """For each difference: the entry of `same_task_despite` that would allow it, and a sentence that names it."""
    found = {}
    for key in sorted({*theirs, *ours}):
        there, here = theirs.get(key), ours.get(key)
        name = entry = key.removeprefix(CODE)
        if there == here or (PLACEHOLDER.search(there or "") and PLACEHOLDER.search(here or "")):
            continue
        if name != key and there and here:  # The entry names both versions, so that it does not allow the next edit.
            entry, sentence = f"{name}@{'-'.join(sorted([there, here]))}", f"{key} differs"
        elif name != key or (key == _GOAL_REWARD and not (there and here)):
            continue  # one side has no source, or relabels with the environment's own function
        else:
            sentence = f"{key} is {(there or 'not set')[:80]} in the run, but {(here or 'not set')[:80]} here"
        if not any(allowed == entry or f"{name}.".startswith(f"{allowed}.") for allowed in despite):
            found[entry] = sentence
    return found


def describe(found: dict[str, str]) -> str:
    return "; ".join(list(found.values())[:5])


def how_to_allow(found: dict[str, str], settings: Settings) -> str:
    entries = ", ".join([*settings.same_task_despite, *found])
    return f"If observations, actions and rewards still mean the same, say so with same_task_despite:='[{entries}]'"


def _of_topics(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A topic environment's spaces name all else that its observations and actions mean."""
    scoring = {key: kwargs[key] for key in ("reward", "terminated", "success") if isinstance(kwargs.get(key), dict)}
    scoring = {key: block for key, block in scoring.items() if not block.get("classifier")}
    if "reward" not in scoring and scoring.get("terminated") == scoring.get("success"):
        scoring.pop("terminated", None)  # success ends the episode anyway
    task: dict[str, Any] = {"rate": kwargs.get("rate", 10), "observations": {}}
    for key, block in scoring.items():
        task[key] = block | {"type": None, "field": block.get("field", "data") if block.get("topic") else None}
    for i, entry in enumerate(kwargs["observations"] if isinstance(kwargs.get("observations"), list) else []):
        if isinstance(entry, dict):
            no_return = None if entry.get("no_return") == "low" else entry.get("no_return")
            task["observations"][i] = {"function": entry.get("function"), "no_return": no_return}
    return task


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if _ADDRESS.fullmatch(key) or _FREE_ARGUMENT.fullmatch(key):
        return
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}".lstrip("."), inner)
    elif value not in (None, ""):
        # Through JSON, since 1, 1.0 and "1" are one number, also inside a list.
        plain = json.loads(json.dumps(with_numbers(value), default=str), parse_float=_number)
        text = plain if isinstance(plain, str) else json.dumps(plain)
        yield key, _import_name(text) if key.endswith((".function", _GOAL_REWARD)) else text


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _import_name(name: str) -> str:
    """`module.name` as `module:name`. Gymnasium's wrappers once had a module each."""
    name = name if ":" in name else ":".join(name.rsplit(".", 1))
    return re.sub(r"^gymnasium\.wrappers\.(?!vector)\w+:", "gymnasium.wrappers:", name)
