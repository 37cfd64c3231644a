"""`{robot}`, `{index}` and `{index+2000}` in `env_kwargs`, so that each robot gets a port or a name of its own."""

import re
from typing import Any

from ros_offpolicy.core.errors import SettingsError

PLACEHOLDER = re.compile(r"\{(?:robot|(index)(?: ?\+ ?(\d+))?)\}")


def filled(value: Any, robot: str, robots: list[str]) -> Any:
    def fill(match: re.Match[str]) -> str:
        if match[1] and robot not in robots:
            raise SettingsError(f"env_kwargs hold {match[0]}, but {robot} has no number: list it under `robots`")
        return str(robots.index(robot) + int(match[2] or 0)) if match[1] else robot

    if isinstance(value, dict):
        return {key: filled(item, robot, robots) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, robot, robots) for item in value]
    if not isinstance(value, str):
        return value
    whole = PLACEHOLDER.fullmatch(value)
    return int(fill(whole)) if whole and whole[1] else PLACEHOLDER.sub(fill, value)
