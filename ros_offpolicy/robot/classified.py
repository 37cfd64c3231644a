"""The setting `success` for an environment that is not a topic environment: a classifier pays in its place."""

from typing import Any

import gymnasium

from ros_offpolicy.core.classifier import Classifier
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.robot.agents import OneAgent


class Classified(gymnasium.Wrapper):
    """Success pays 1 and ends the episode. The environment's own rewards and successes are not used."""

    def __init__(self, env: Any, file: str, encoders: dict[str, Any]) -> None:
        if not isinstance(env, gymnasium.Env):
            raise SettingsError("a classifier needs a single environment, not a vector of them")
        super().__init__(env)
        self.offpolicy_classifier = Classifier(file, OneAgent(env, encoders).spaces)

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return observation, info | {"is_success": self.offpolicy_classifier(observation)}

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        success = not info.get("interrupted") and self.offpolicy_classifier(observation)
        if (ticks := info.get("tick_rewards")) is not None:
            info = info | {"tick_rewards": [*[0.0] * (len(ticks) - 1), float(success)]}
        info = {key: value for key, value in info.items() if key not in ("success", "succeed")}
        return (
            observation,
            float(success),
            terminated or success,
            truncated,
            info | {"is_success": success, "by_classifier": True},
        )
