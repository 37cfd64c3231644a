"""One transition for each tick of a bag. docs/bags.md gives the rules. Times are nanoseconds."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.data.bags.commands import Commands, unplaced_rest
from ros_offpolicy.data.bags.resets import Resets
from ros_offpolicy.data.bags.sensors import Wiring
from ros_offpolicy.data.bags.timeline import DAMAGE, JUMP, TICK, Message, Timeline
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.task import fields
from ros_offpolicy.task.observe.sensor import Sensor
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task

_ROUNDING = 1e-3
"""Of an action's range. A command is kept in fewer digits than the difference from a position needs."""
_STOP_REPEATS, _LONE_PERIODS = 0.25e9, 1.2
"""A stop may be sent several times within so many nanoseconds. With silence after it, it is no action but an end."""
_PAUSE_PERIODS = 1.5
"""A live robot waits a tick after its reset, so two or more pass between its commands."""
_OLD = (
    "the last command on {} was older than command_timeout, so the driver may have dropped it; "
    "if yours keeps it, add env_kwargs.command_timeout:=null"
)
_STILL_OVER = "the episode before them had ended, and still was"
_HOMING = "they follow an episode's end, and come before the next start from reset.home"


class Replay:
    def __init__(self, task: Task, sink: Steps, job: Job) -> None:
        self._task, self._sink, self._job, spec = task, sink, job, task.spec
        self._period, self._timeout = round(1e9 / spec.rate), 1e9 * spec.sensor_timeout
        self._message = Message(0, "")
        """The newest, whose time is the present."""
        self.wiring = wiring = Wiring(lambda: (self._message.time / 1e9,) * 2)
        task.observer.connect(wiring)
        self._scorer = Scorer(spec, task.observer, wiring)
        self._commands = [Commands(entry, self._period) for entry in task.actuator.entries]
        for commands in self._commands:
            if (entry := commands.entry).spec.server:
                raise SettingsError(f"a bag does not hold the goals of {entry.name}; only a `topic` can be imported")
            wiring.take(entry.name, fields.type_name(entry.kind), partial(self._on_command, commands))
            wiring.commands.add(entry.name)
        self._resets = [Resets(sensor, self._timeout) for sensor in wiring.sensors if not sensor.latched]
        self._marks: dict[Sensor, int] = {}
        """Each sensor's count at the last reset."""
        self._began: int | None = None
        """Of the tick under way, if there is one."""
        self._ends = self._fresh_from = self._steps = self._commanded_at = 0
        self._stopped_at = self._ended_at = -math.inf
        self._pause = ""
        """Why the robot rests. Whether its episode ended there shows only in what follows."""
        self._terminated = self._halted = self._homing = self._was_home = False

    def run(self, timeline: Timeline) -> None:
        """A command follows the observation that it answers, so ticks count from one."""
        self._timeline, simulated = timeline, self._task.spec.use_sim_time
        for message in timeline:
            # What came at a tick's very end belongs to it; what came after a clock's message does not.
            self._advance(message.time if simulated else message.time - 1)
            self._message = message
            if simulated and message.time <= self._middle():
                self._fresh_from = message.time  # a coarse clock may never show the middle itself
            if message.topic == DAMAGE:
                self._break("at a message that could not be decoded")
            elif message.topic == JUMP:
                self._reset("at a jump of the clock")
            elif any(resets.shown_by(message, self._coming(), self._leap) for resets in self._resets):
                self._reset(f"at a reset, where {message.topic} jumped")
            for take in self.wiring.takers.get(message.topic, ()):
                take(message.value)
            ticking = not simulated or message.topic == TICK
            if self._began is None and ticking and any(commands.heard for commands in self._commands):
                self._start()
        self._advance(self._message.time)
        for commands in self._commands:
            commands.order.require_as_listed()
        reason = self._pause or "at the end of the bag"
        self._sink.cut(reason if timeline.whole() else "where the bag is cut off", timeline.whole())
        self._sink.flush()

    # Ticks.

    def _middle(self) -> int:
        return self._ends - self._period // 2

    def _advance(self, now: int) -> None:
        """As on a live robot, a tick lasts until each sensor has been heard in its second half."""
        while self._began is not None and now >= self._ends and self._fresh():
            self._finish(max(self._ends, self._message.time))
        if any(sensor.latest is not None for sensor in self._silent(now)):
            self._break("at a gap")

    def _fresh(self) -> bool:
        return all(s.latched or s.heard_at[0] >= self._fresh_from / 1e9 for s in self.wiring.sensors)

    def _silent(self, now: int) -> list[Sensor]:
        since = (now - self._timeout) / 1e9
        return [s for s in self.wiring.sensors if s.latest is None or not (s.latched or s.heard_at[0] >= since)]

    def _start(self) -> None:
        now = self._message.time
        if self._began is None and not self._silent(now) and all(s.count > n for s, n in self._marks.items()):
            self._scorer.forget()
            self._ends = now
            self._next_tick(now)
            self._begin_episode()

    def _next_tick(self, now: int) -> None:
        """Ticks keep to a grid, which starts anew after a long one."""
        self._began, self._ends = now, (self._ends if now - self._ends < self._period / 4 else now) + self._period
        self._fresh_from = now if self._task.spec.use_sim_time else self._middle()
        for commands in self._commands:
            commands.drop_before(now)

    def _begin_episode(self) -> None:
        observation, messages = self._task.observe(None)
        self._steps, self._seen = 0, (observation, messages | self._scorer.take_events())
        self._sink.begin(observation)

    def _step(self, now: int, events: dict[str, Any]) -> tuple[Step, np.ndarray]:
        """The tick under way as if it ended now, and its action before any bounds."""
        assert self._began is not None
        (before, earlier), space = self._seen, self._task.action_space
        action = np.concatenate([self._action(commands, now) for commands in self._commands])
        bounded = np.clip(action, space.low, space.high).astype(np.float32)
        observation, messages = self._task.observe(bounded)
        duration = (now - self._began) / self._period
        return Step(observation, before, messages | events, earlier, bounded, duration, None, None), action

    def _action(self, commands: Commands, now: int) -> np.ndarray:
        entry, action = commands.entry, commands.action(self._began or 0, now, self._seen[1])
        if action is not None:
            return action
        if (rest := commands.rest()) is not None:
            return np.clip(rest, entry.space.low, entry.space.high) if commands.of_gripper else rest
        if not commands.of_gripper:
            return np.full(entry.space.shape, math.nan)
        rest, source = unplaced_rest(entry, self._task)
        self._job.doubts.add(
            f"until its first command, {entry.name} was taken to be {source}; to measure it, give it `joints` "
            "that are observed"
        )
        return rest

    def _finish(self, now: int) -> None:
        step, action = self._step(now, self._scorer.take_events())
        reward, terminated, success = self._scorer(step, None)
        over, self._terminated, self._steps = self._terminated and terminated, terminated, self._steps + 1
        truncated, stopped = self._steps == self._task.spec.max_episode_steps, self._stopped_at > self._middle()
        if old := next((commands.entry.name for commands in self._commands if self._is_old(commands)), None):
            skipped, self._pause = _OLD.format(old), self._pause or "where the commands paused"
        else:
            self._resume()
            skipped = _HOMING if self._homing else _STILL_OVER if over else self._fault(action)
            if skipped:
                self._sink.cut("before a skipped step", whole=False)
        if skipped:
            self._job.skipped[skipped] += 1
            self._sink.begin(step.observation)
        else:
            ends = terminated, terminated and truncated
            self._sink.add(
                step.action,
                step.observation,
                reward,
                ends,
                duration=step.duration,
                is_success=success,
                by_classifier=self._scorer.guesses,
            )
        self._seen = step.observation, step.messages
        self._next_tick(now)
        if terminated or truncated:
            self._sink.cut("at a time-out", whole=False)
            self._ended_at, self._homing = now, self._homing or (terminated and bool(self._task.homing))
            if stopped:
                self._halt(ending=True)
            else:
                self._begin_episode()

    def _is_old(self, commands: Commands) -> bool:
        """A position stands until the next, but no live robot lets another command stand for so long."""
        timeout, standing = self._task.spec.command_timeout, commands.standing(self._middle())
        if not (timeout and standing) or commands.of_positions or commands.is_stop(standing.command):
            return False
        return (self._began or 0) - standing.until() > 1e9 * timeout

    def _fault(self, action: np.ndarray) -> str:
        space, labels = self._task.action_space, self._task.interface["actions"]
        margin = _ROUNDING * (space.high - space.low)
        for i in np.flatnonzero(~((space.low - margin <= action) & (action <= space.high + margin))):
            if np.isnan(action[i]):
                return f"no command gave {labels[i]}"
            return f"{labels[i]} was outside the action's bounds, {space.low[i]:g} to {space.high[i]:g}"
        return ""

    # Stops and resets.

    def _on_command(self, commands: Commands, _: Any) -> None:
        now = self._message.time
        if self._homing:
            self._follow_homing()
        self._commanded_at, command = now, commands.command(self._message)
        stop = commands.is_stop(command)
        stopped = stop and all(other.stopped for other in self._commands if other is not commands)
        if stopped and self._halted:
            return None
        if stopped and not commands.stopped and self._began is not None:
            self._stopped_at = now
            if self._would_end() if now >= self._middle() else self._ended_at == self._began:
                self._finish_early()
                return self._halt(ending=True)
        if stopped and self._stands_alone(commands):
            self._finish_early()
            return self._halt(ending=False)
        if not stopped:
            self._halted, self._stopped_at = False, -math.inf
            self._resume()
        self._start()
        return commands.add(command, now)

    def _stands_alone(self, commands: Commands) -> bool:
        """Held positions look like any other, and one entry of a list may rest while the others move."""
        if len(self._commands) > 1 or commands.of_positions:
            return False
        now = last = self._message.time
        silence = _LONE_PERIODS * max(self._period, min(self._timeout, commands.usual_period()))
        for message in self._timeline.coming(commands.entry.name, now + _STOP_REPEATS + silence):
            if message.time - last > silence:
                break
            if message.time - now > _STOP_REPEATS or not commands.is_stop(commands.command(message)):
                return False
            last = message.time
        return True

    def _would_end(self) -> bool:
        """A live robot's tick may end a little before ours, and its reset would hide the ending."""
        now = self._message.time
        if self._began is None or now == self._began or self._terminated:
            return False
        last = now >= self._middle() and self._steps + 1 == self._task.spec.max_episode_steps
        return last or self._scorer.would_end(self._step(now, dict.fromkeys(self.wiring.events))[0])

    def _finish_early(self) -> None:
        now = self._message.time
        if self._began is not None and ((now >= self._middle() and self._fresh()) or self._would_end()):
            self._finish(now)

    def _halt(self, ending: bool) -> None:
        """The robot may be put back at a start now, which is no result of any action."""
        self._pause, self._halted = self._pause or "at a stop", True
        self._homing |= ending and bool(self._task.homing)
        self._break("at a stop")

    def _resume(self) -> None:
        if self._pause:
            self._sink.cut(self._pause, whole=False)
        self._pause = ""

    def _follow_homing(self) -> None:
        """The next episode begins when the arm has been home, and leaves it or has waited there."""
        assert self._task.homing
        home = not self._silent(self._message.time) and self._task.homing.arrived()
        waited = self._message.time - self._commanded_at > _PAUSE_PERIODS * self._period
        if (home and waited and not self._halted) or (self._was_home and not home):
            self._homing = home = False
            self._break("at a reset")
        self._was_home = home

    def _reset(self, reason: str) -> None:
        """An episode that had come to rest was whole."""
        self._finish_early()
        self._sink.cut(reason, whole=bool(self._pause))
        self._break(reason)
        self._marks = {resets.sensor: resets.sensor.mark() for resets in self._resets}
        for resets in self._resets:
            resets.forget()

    def _break(self, reason: str) -> None:
        """No command outlives it."""
        if not self._pause:
            self._sink.cut(reason, whole=False)
        self._began, self._terminated, self._stopped_at = None, False, -math.inf
        for commands in self._commands:
            commands.forget()

    def _coming(self) -> Iterator[Message]:
        return self._timeline.coming(self._message.topic, self._message.time + self._timeout)

    def _leap(self) -> float:
        return max(commands.leap_since(self._message.time - self._timeout) for commands in self._commands)
