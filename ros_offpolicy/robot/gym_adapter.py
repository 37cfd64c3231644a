"""Environments whose `reset` and `step` are written as for OpenAI's Gym, or that leave out `info`."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log


def with_todays_api(env: Any, needed: bool = True) -> Any:
    """Adapt what Gymnasium's own wrappers see, and what we do. A user's wrapper sees what it was written for."""
    gymnasiums = type(env).__module__.startswith("gymnasium.")
    if isinstance(env, gymnasium.Wrapper):
        env.env = with_todays_api(env.env, gymnasiums)
    return _Adapted(env) if needed and not gymnasiums else env


class _Adapted(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        taken = inspect.signature(env.reset).parameters
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in taken.values())
        self._takes = {name for name in ("seed", "options") if takes_all or name in taken}
        self._warned = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and "seed" not in self._takes:
            gymnasium.Env.reset(self.unwrapped, seed=seed)
            if callable(seeding := getattr(self.env, "seed", None)):
                seeding(seed)
        given: dict[str, Any] = {"seed": seed} | ({} if options is None else {"options": options})
        result: Any = self.env.reset(**{name: value for name, value in given.items() if name in self._takes})
        if result is None:
            raise SettingsError(f"{self._place('reset')} returned nothing; end it with `return observation, {{}}`")
        if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None):
            return result[0], dict(result[1] or {})
        beside_others = isinstance(result, tuple) and isinstance(result[0], np.ndarray | Mapping)
        one_of_them = beside_others and not isinstance(self.observation_space, gymnasium.spaces.Tuple)
        return result[0] if one_of_them else result, {}

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) in (4, 5)):
            raise SettingsError(f"{self._place('step')} must return (observation, reward, terminated, truncated, info)")
        if len(result) == 4 and not isinstance(result[3], Mapping | None):
            return *result, {}
        *rest, info = result
        if not isinstance(info := info or {}, Mapping):
            raise SettingsError(f"{self._place('step')} must return a dict as its `info`, not {info!r:.80}")
        if len(rest) == 4:
            return *rest, info
        truncated = bool(rest[2] and info.get("TimeLimit.truncated"))
        if rest[2] and not (truncated or self._warned):
            self._warned = True
            log.warning(
                f"{self._place('step')} returns one `done`, which counts as terminated; if it is also set when time "
                "runs out, return (observation, reward, terminated, truncated, info), or learning will suffer"
            )
        return *rest[:2], bool(rest[2]) and not truncated, truncated, info

    def _place(self, method: str) -> str:
        code = getattr(inspect.unwrap(getattr(self.env, method)), "__code__", None)
        return f"{method}(){f' at {code.co_filename}:{code.co_firstlineno}' if code else ''}"
