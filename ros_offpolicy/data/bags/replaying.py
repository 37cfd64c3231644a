"""One transition for each tick of a bag. docs/data.md gives the rules."""

import math
from collections import Counter, deque
from functools import partial
from typing import Any, Protocol

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.bags.sensors import Sensor, Wiring
from ros_offpolicy.data.bags.timeline import JUMP, Timeline
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.entry import Entry
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task

_ROUNDING = 1e-3
"""Of an action's range. A command is kept in fewer digits than the difference from a position needs."""
_STOP_REPEATS, _LONE_PERIODS = 0.25e9, 1.2
"""A stop may be sent several times within so many nanoseconds. With silence after it, it is no action but an end."""


class Sink(Protocol):
    skipped: Counter[str]

    def begin(self, observation: Any) -> None: ...

    def add(self, action: Any, observation: Any, reward: float, ends: tuple[bool, bool], **info: Any) -> None: ...

    def cut(self, reason: str, whole: bool = True) -> None: ...


class Replay:
    def __init__(self, task: Task, sink: Sink) -> None:
        self.wiring, self.old_commands = Wiring(), 0
        self._task, self._sink, spec = task, sink, task.spec
        self._period, self._timeout = round(1e9 / spec.rate), 1e9 * spec.sensor_timeout
        task.observer.connect(self.wiring)
        self._scorer = Scorer(spec, task.observer, self.wiring)
        for own in task.actuator.entries:
            if own.spec.server:
                raise SettingsError(f"a bag does not hold the goals of {own.name}; only a `topic` can be imported")
            self.wiring.take(own.name, fields.type_name(own.kind), partial(self._on_command, own))
            self.wiring.commands.add(own.name)
        if spec.use_sim_time:
            self.wiring.take(spec.clock_topic, "rosgraph_msgs/msg/Clock", lambda *_: None)
        self._commands: dict[Entry, tuple[np.ndarray, float]] = {}
        self._commanded_at: deque[float] = deque(maxlen=6)
        self._began: float | None = None
        """The tick under way, if there is one."""
        self._action: Any = None
        """Known from the middle of the tick."""
        self._steps, self._over, self._halted = 0, False, False
        self._ended = False
        """The last step ended its episode, with the robot in motion."""

    def run(self, timeline: Timeline) -> None:
        """A command follows the observation that it answers, so ticks count from one."""
        self._timeline, now = timeline, 0
        # What came at a tick's very end belongs to it; what came after a clock's message does not.
        lag = 0 if self._task.spec.use_sim_time else 1
        for now, topic, value in timeline:
            self._advance(now - lag)
            if topic == JUMP:
                self._break("at a jump of the clock", *self.wiring.sensors)
            for take in self.wiring.takers.get(topic, ()):
                take(value, now)
            if self._began is None and self._commands and not self._silent(now):
                self._scorer.forget()
                self._began = now
                self._begin()
        self._advance(now)
        self._break("at the end of the bag")

    def unheard(self) -> list[str]:
        return [name for name, sensor in self._task.observer.sensors.items() if sensor.latest is None]

    def _advance(self, now: float) -> None:
        while self._began is not None and now >= self._began + self._period // 2:
            if self._action is None:
                if self._ended and all(self._is_stop(own, command) for own, (command, _) in self._commands.items()):
                    return self._halt()
                self._action = self._in_force()
            if now < self._began + self._period:
                break
            self._finish(self._began + self._period)
        if any(sensor.latest is not None for sensor in self._silent(now)):
            self._break("at a gap")
        return None

    def _silent(self, now: float) -> list[Sensor]:
        sensors = self.wiring.sensors
        return [s for s in sensors if s.latest is None or (not s.latched and now - s.heard_at > self._timeout)]

    def _break(self, reason: str, *stale: Sensor) -> None:
        self._sink.cut(reason)
        self._began, self._action, self._steps, self._over = None, None, 0, False
        self._commands.clear()
        self._ended = self._halted = False
        for sensor in stale:
            sensor.heard_at = -math.inf

    def _begin(self) -> None:
        self._observe(None)
        self._sink.begin(self._seen[0])

    def _observe(self, action: Any) -> None:
        observation, messages = self._task.observe(action)
        self._seen = observation, messages | self._scorer.take_events()

    def _on_command(self, own: Entry, message: Any, now: float) -> None:
        command = self._command(own, message)
        if not self._is_stop(own, command) or not (
            self._halted or self._stands_alone(own, now) or self._follows_an_end(own)
        ):
            self._commands[own], self._halted = (command, now), False
            self._commanded_at.append(now)
            return
        if self._action is not None:
            self._finish(now)
        self._halt()

    def _halt(self) -> None:
        """The robot may be put back at a start now, which is no result of any action."""
        self._break("at a stop")
        self._halted = True

    def _command(self, own: Entry, message: Any) -> np.ndarray:
        return own.command(message, 0).values

    def _is_stop(self, own: Entry, command: np.ndarray) -> bool:
        """Held positions look like any other, and one entry of a list may rest while the others move."""
        stop = 0 if own.stop == "zero" else own.stop
        return (
            len(self._task.actuator.entries) == 1 and not isinstance(stop, str) and np.allclose(command, stop, atol=0)
        )

    def _stands_alone(self, own: Entry, now: float) -> bool:
        usual = min(self._timeout, np.median(np.diff(self._commanded_at))) if len(self._commanded_at) > 1 else 0
        silence, last = _LONE_PERIODS * max(self._period, usual), now
        for time, _, message in self._timeline.coming(own.name, now + _STOP_REPEATS + silence):
            if time - last > silence:
                break
            if time - now > _STOP_REPEATS or not self._is_stop(own, self._command(own, message)):
                return False
            last = time
        return True

    def _follows_an_end(self, own: Entry) -> bool:
        """A live robot's tick may end a little before ours, and its reset would hide the ending."""
        if self._action is None or self._is_stop(own, self._action):
            return False
        observation, messages = self._task.observer(lambda: self._action)
        events = dict.fromkeys(self._seen[1])
        step = Step(observation, self._seen[0], events | messages, self._seen[1], self._action, 1.0, None, None)
        return self._steps + 1 == self._task.spec.max_episode_steps or self._scorer.would_end(step)

    def _in_force(self) -> np.ndarray:
        """NaN where it is not known."""
        parts = []
        for own in self._task.actuator.entries:
            if own not in self._commands:
                parts.append(np.full(own.space.shape, math.nan) if (rest := own.rest()) is None else rest)
                continue
            command, time = self._commands[own]
            self.old_commands += not own.positional and (self._began or 0) - time > self._timeout
            relative = own.steps and np.isfinite(command).all()
            parts.append(
                own.steps.towards(self._seen[1][own.steps.base.source], command)
                if own.steps and relative
                else command[: own.space.shape[0]]
            )
        return np.concatenate(parts).astype(np.float32)

    def _finish(self, now: float) -> None:
        assert self._began is not None
        began, action, self._began, self._action = self._began, self._action, now, None
        for sensor in self.wiring.sensors:
            late = not sensor.latched and sensor.heard_at < began + self._period // 2
            if late and not any(self._timeline.coming(sensor.topic, sensor.heard_at + self._timeout)):
                return self._break("at a gap", sensor)
        (before, earlier), space, duration = self._seen, self._task.action_space, (now - began) / self._period
        bounded = np.clip(action, space.low, space.high)
        self._observe(bounded)
        step = Step(self._seen[0], before, self._seen[1], earlier, bounded, duration, None, None)
        reward, terminated, success = self._scorer(step, None)
        over, self._over, self._steps = self._over, terminated, self._steps + 1
        truncated = self._steps == self._task.spec.max_episode_steps
        self._ended = (terminated or truncated) and not self._is_stop(self._task.actuator.entries[0], action)
        if reason := "the episode before them had ended, and still was" if over and terminated else self._fault(action):
            self._sink.skipped[reason] += 1
            self._sink.cut("before a skipped step", whole=False)
        else:
            ends = terminated, truncated
            self._sink.add(bounded, self._seen[0], reward, ends, duration=duration, is_success=success)
        if terminated or truncated:
            self._steps = 0
            self._begin()
        elif reason:
            self._sink.begin(self._seen[0])
        return None

    def _fault(self, action: np.ndarray) -> str:
        space, labels = self._task.action_space, self._task.interface["actions"]
        margin = _ROUNDING * (space.high - space.low)
        for i in np.flatnonzero(~((space.low - margin <= action) & (action <= space.high + margin))):
            if np.isnan(action[i]):
                return f"no command gave {labels[i]}"
            return f"{labels[i]} was outside the action's bounds, {space.low[i]:g} to {space.high[i]:g}"
        return ""
