"""Teleoperation by a `sensor_msgs/Joy`: axes for the action's numbers, and buttons for the operator's commands."""

import math
import time
from typing import Any

import numpy as np
from sensor_msgs.msg import Joy

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.ros.distributions import no_qos_events
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.ros.env.subscriber import Subscriber
from ros_offpolicy.ros.env.teleop import BUTTONS, TeleopSpec
from ros_offpolicy.ros.qos import NEWEST
from ros_offpolicy.task.act.actuator import Actuator

_STUCK_SECONDS = 5.0


class Gamepad:
    def __init__(self, ros: Connection, spec: TeleopSpec, actuators: list[Actuator]) -> None:
        size = sum(actuator.space.shape[0] for actuator in actuators)
        if len(spec.axes) not in (0, size) or np.size(spec.scale) not in (1, size):
            raise SettingsError(
                f"teleop: `axes` needs {size} numbers, one for each of the action's; `scale` too, or one"
            )
        self._spec, self._actuators, self._safety = spec, actuators, ros.safety
        self._buttons = {name: own for name in BUTTONS if (own := getattr(spec, f"{name}_button")) is not None}
        self._held: set[str] | None = None
        self._latest: tuple[float, Any] = (-math.inf, None)
        self._fault, self._moved_at = "", 0.0
        ros.subscribers.append(Subscriber(ros.node, spec.topic, Joy, self._on_message, events=True))
        if spec.stop_button is not None:  # on a reliable subscription, one lost packet holds up the next for a second
            ros.node.create_subscription(Joy, spec.topic, self._hear_stop, NEWEST, event_callbacks=no_qos_events())

    def action(self) -> Any:
        heard_at, axes = self._latest
        if axes is None or time.monotonic() - heard_at > (self._spec.timeout or 0):
            return None
        parts = np.split(axes, np.cumsum([actuator.space.shape[0] for actuator in self._actuators])[:-1])
        return np.concatenate([_scaled(own, actuator) for own, actuator in zip(parts, self._actuators, strict=True)])

    def forget(self) -> None:
        """A gamepad repeats its state, so nothing is held."""

    def warnings(self) -> list[str]:
        heard_at, axes = self._latest
        if self._spec.enable_button is None and axes is not None and heard_at - self._moved_at > _STUCK_SECONDS:
            return [f"{self._spec.topic} overrides the policy, but no axis moves; set teleop.enable_button"]
        return [self._fault] * bool(self._fault)

    def _hear_stop(self, joy: Any) -> None:
        if any(joy.buttons[self._buttons["stop"] :][:1]):
            self._safety.command("stop")

    def _on_message(self, joy: Any) -> None:
        spec = self._spec
        held = {name for name, number in self._buttons.items() if number < len(joy.buttons) and joy.buttons[number]}
        # A button that is down in the first message may be stuck. A stop counts for as long as it is down.
        pressed, self._held = (held - self._held if self._held is not None else set()) | held & {"stop"}, held
        for name in ["stop"] if "stop" in pressed else sorted(pressed - {"enable"}):
            try:
                self._safety.command(name)
            except ValueError as error:
                log.warning(f"the {name} button was refused: {error}")
        if max(spec.axes, default=-1) >= len(joy.axes) or max(self._buttons.values(), default=-1) >= len(joy.buttons):
            self._fault = f"{spec.topic} has only {len(joy.axes)} axes and {len(joy.buttons)} buttons; correct `teleop`"
            self._latest = (-math.inf, None)
            return
        axes = np.clip(np.array(joy.axes, np.float32)[spec.axes] * spec.scale, -1, 1) if spec.axes else None
        steering = "enable" in held if spec.enable_button is not None else np.any(axes)
        if not np.array_equal(axes if axes is not None else (), self._latest[1]):
            self._moved_at = time.monotonic()
        self._latest, self._fault = (time.monotonic(), axes if steering else None), ""


def _scaled(axes: np.ndarray, actuator: Actuator) -> np.ndarray:
    """A centred stick moves nothing: it is a step or a speed of 0, and leaves a position as it is."""
    low, high = actuator.space.low, actuator.space.high
    if actuator.steps or not actuator.positional:
        return np.where(axes < 0, -axes * np.minimum(low, 0), axes * np.maximum(high, 0)).astype(np.float32)
    spread, rest = low + (axes + 1) / 2 * (high - low), actuator.rest()
    if rest is None:  # NaN gets no command
        rest = spread if axes.any() else math.nan
    return np.where(axes == 0, rest, spread).astype(np.float32)
