"""The base class of environments that talk to ROS."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium
import numpy as np

from ros_offpolicy.core.errors import Interrupted, SettingsError
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.truth import truth
from ros_offpolicy.robot.placement import Placement, placement
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.ros.env.connection import Connection, Silence
from ros_offpolicy.ros.env.sensors import LiveSensor, awaited_cameras, next_tick_end
from ros_offpolicy.ros.guard.commander import Expired
from ros_offpolicy.task.act.limits import limit, require_near_bounds
from ros_offpolicy.task.calls import timed
from ros_offpolicy.task.options import RosOptions
from ros_offpolicy.task.stamps import stamp_of

_LISTENER_TICKS = 20


class Motion(Protocol):
    """How a step's action reaches the robot."""

    def ready(self) -> None:
        """Wait until a command can be chosen."""

    def limit(self, action: Any, by_person: bool) -> Any:
        """What will be executed of the action."""

    def send(self, executed: Any) -> None: ...


class _SubclassMotion:
    def __init__(self, env: "RosEnv", ros: Connection) -> None:
        self._env, self._ros = env, ros

    def ready(self) -> None:
        pass

    def limit(self, action: Any, by_person: bool) -> Any:
        env, space = self._env, self._env.action_space
        if not isinstance(space, gymnasium.spaces.Box):
            return action
        change, previous = self._ros.options.max_action_change, self._ros.previous_action
        if change and previous is None:
            previous = env.resting_action()
            if type(env).resting_action is not RosEnv.resting_action:  # so it says where the robot is
                names = [f"entry {i} of the action" for i in range(math.prod(space.shape))]
                require_near_bounds(previous, space, np.array(change), names, "max_action_change")
        return limit(action, space, previous, change and np.array(change))

    def send(self, executed: Any) -> None:
        with self._ros.unguarded():
            self._env.act(executed)


class RosEnv(gymnasium.Env):
    """A robot behind the safety chain.

    A subclass sets its spaces, and writes `act`, `stop` and `observe`; for training also `score`, and perhaps
    `start_episode`. `step` and `reset` belong to this class. docs/real-robot.md has an example and the options.
    """

    def __init__(self, **options: Any) -> None:
        if type(self).stop is RosEnv.stop:
            raise SettingsError(f"{type(self).__name__} needs a stop() method; it may be empty if it only sends goals")
        self._place = place = placement.get() or Placement(Safety(), "/", has_node=False)
        if place.deploying and place.scored and type(self).score is RosEnv.score:
            raise SettingsError(f"stop_when_done and attempts need a score() method in {type(self).__name__}")
        self._options = given = validate(RosOptions, options | place.overrides)
        self._safety = place.safety
        if place.deploying or not given.autostart:
            place.safety.disarm()
        self.rate = given.rate
        self.offpolicy_interface: dict[str, Any] = {"rate": given.rate}
        """What the entries of observations and actions mean. A policy fits only where this is equal."""
        self._ros = Connection(place, given, self.stop, self.observe)
        self.node = self._ros.node
        self._motion: Motion = _SubclassMotion(self, self._ros)
        self.__observe, self.__score = timed(self.observe), timed(self.score)
        self._observation: Any = None
        self._observed_at = self._tick_ends = 0.0
        self._missed_a_frame, self.__throttle = False, Throttle()
        self._steps, self._idle = 0, False
        self.__at_start = self.offpolicy_without_policy = False
        self.__steps_left = math.inf
        if given.simulator:
            self._ros.start_simulator(given.simulator)

    # What a subclass writes.

    def act(self, action: Any) -> None:
        """Command the robot. The step lasts until this returns, and at least one tick."""
        raise NotImplementedError

    def stop(self) -> None:
        """Publish the stop command. It may be called on any thread, and must not wait. Goals are cancelled for you."""
        raise NotImplementedError

    def observe(self) -> Any:
        """The observation, from each sensor's `latest` message. All of them came after the action."""
        raise NotImplementedError

    def score(self, observation: Any, action: Any, duration: float) -> tuple[float, bool, dict[str, Any]]:
        """The reward, whether the episode has terminated, and any `info`. In deployment, only for `stop_when_done`."""
        raise NotImplementedError

    def start_episode(self) -> None:
        """Put the robot or simulator back at a start. In deployment, it is called only before an attempt."""

    def human_action(self) -> Any:
        """The action that a person is giving right now, which replaces the policy's, or None."""
        return None

    def resting_action(self) -> Any:
        """The action that a stopped robot is in effect doing. `max_action_change` starts from it."""
        return np.zeros(self.action_space.shape or ())

    # What a subclass calls. Every wait ends if the robot is stopped.

    def sensor(self, topic: str, kind: Any, latched: bool = False) -> LiveSensor:
        """Observe a topic, under the watchdog. A `latched` one need only have been published once."""
        return self._ros.sensor(topic, kind, latched)

    def publisher(self, topic: str, kind: Any, stop: Any = None) -> Callable[[Any], None]:
        """A function that publishes a command, unless the robot is stopped or this is a dry run.

        `stop` is what the guard sends if this process cannot: a message, or a function that is asked for one with
        each command. Twist and TwistStamped default to zero. Other types need one, or False if they move nothing.
        """
        as_given = stop is None or stop is False or callable(stop)
        return self._ros.publisher(topic, kind, stop if as_given else lambda: stop)

    def fresh(self, sensor: LiveSensor, timeout: float = 10.0) -> Any:
        """The sensor's next message."""
        count = sensor.mark()
        if not self._ros.wait(lambda: sensor.count > count, timeout):
            raise Silence(f"silence on {sensor.topic}")
        return sensor.latest

    def sleep(self, seconds: float) -> None:
        """Let ROS time pass."""
        self._ros.wait_until(self._ros.time.now() + seconds)

    def call(self, service: str, kind: Any, request: Any = None, timeout: float = 30.0) -> Any:
        """A service's response. With none after `timeout` seconds of wall time, an error names the service."""
        return self._ros.call(service, kind, request or kind.Request(), timeout)

    def send_goal(self, server: str, kind: Any, goal: Any, timeout: float = 60.0) -> tuple[str, Any]:
        """Run a ROS action. Returns succeeded, aborted, canceled, rejected or timeout (in ROS time), and its result."""
        return self._ros.send_goal(server, kind, goal, timeout)

    def wait_for_manual_reset(self, what: str = "a manual reset") -> None:
        """Wait until a person confirms that the robot is back at a start."""
        self._safety.reset_confirmed = False
        self._safety.wait_for(f"{what} (ros-offpolicy control confirm-reset)")
        try:
            self._ros.wait(lambda: self._safety.reset_confirmed)
        finally:
            self._safety.reset_confirmed = None
        self._safety.wait_for("")

    # Gymnasium's interface.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        ros, safety = self._ros, self._safety
        while True:
            ros.watching, safety.control = False, "reset"
            with safety.lock:
                ros.halt()
                ros.commander.pulse.begin(stepping=False)
                if not safety.stop_reason:
                    ros.claim()
                while obstacle := safety.obstacle():
                    if safety.closing or self._place.deploying:
                        raise Interrupted(obstacle)
                    safety.wait_for(obstacle)
                    safety.lock.wait()
                ros.holds = safety.holds
                ros.claim()
                ros.commander.renew()
            try:
                with ros.acting():
                    self._prepare_episode()
                break
            except Interrupted as cause:
                if not self._place.attempts:
                    continue
                safety.halt()
                if isinstance(cause, Silence):
                    safety.stop(str(cause))
                raise
            except BaseException:
                safety.halt()
                raise
        self._observation, ros.previous_action = self.observe(), None
        self._observed_at = self._tick_ends = ros.time.now()
        limit = self._options.max_episode_steps if self._place.has_episodes else None
        ros.watching, self.__steps_left = True, limit or math.inf
        self.__at_start, self.offpolicy_without_policy = True, False
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        info: dict[str, Any] = {}
        try:
            with self._ros.acting():
                executed = self._execute(action, info)
            self._observation, self._idle = self.__observe(), "interrupted" in info
            info["duration"] = self._take_duration()
            if not self._place.scored:
                return self._observation, 0.0, False, False, info
            reward, terminated, more = self.__score(self._observation, executed, info["duration"])
            terminated = truth(terminated, f"`terminated` from {type(self).__name__}.score()")
            self.__steps_left -= 1
            if terminated or self.__steps_left <= 0:
                self._ros.halt()
            return self._observation, reward, terminated, self.__steps_left <= 0, info | more
        except Interrupted as cause:
            self._safety.halt()
            if isinstance(cause, Silence) and self._place.deploying:
                self._safety.stop(str(cause))
            elif isinstance(cause, Silence):
                self._safety.stops += not self._options.use_sim_time  # someone may go and look at a real driver
                log.warning(f"the episode was ended by {cause}")
            info = {"duration": self._take_duration(), "interrupted": str(cause)}
            info |= {"by_person": True} if self._safety.holds != self._ros.holds and self._safety.held_by_person else {}
            return self._observation, 0.0, False, True, info
        except BaseException:
            self._safety.halt()
            raise
        finally:
            self.__at_start = False

    def close(self) -> None:
        self._ros.close()

    def offpolicy_wait(self, done: Callable[[], bool], hold_after: float) -> bool:
        """Between steps, for a slow policy. The robot holds still after so many seconds, or `command_timeout`.

        Returns false if a person or a stop came first. Steps then ignore their actions, until
        `offpolicy_without_policy` is cleared; a wrapper may make several of one.
        """
        ros = self._ros

        def over() -> bool:
            self.offpolicy_without_policy = self.human_action() is not None
            return self.offpolicy_without_policy or done()

        try:
            if not ros.wait(over, min(hold_after, self._options.command_timeout or math.inf)):
                if ros.previous_action is not None:
                    self.__throttle.warn("late", "the robot holds still, since the base policy's answer is late")
                ros.halt()
                ros.wait(over)
        except Interrupted:  # the step will meet it too
            self._safety.halt()
            self.offpolicy_without_policy = True
        if self.__at_start:
            self._observed_at = ros.time.now()
        return not self.offpolicy_without_policy

    def _execute(self, action: Any, info: dict[str, Any]) -> Any:
        """Returns what was executed, once the sensors show its result."""
        ros, period, executed = self._ros, 1 / self.rate, action
        ros.commander.pulse.begin(stepping=True)
        if frozen := ros.commander.renew():
            info["interrupted"] = frozen  # the action answers an observation from before
        while True:
            try:
                ros.check()
                if ros.previous_action is None and ros.commander.expired_at > -math.inf:
                    self._wait_for_old_sensors(2 * period)
                self._tick_ends = next_tick_end(self._tick_ends, ros.time.now(), period)
                if "interrupted" not in info:
                    executed = self._decide_and_act(action, info)
                self._finish_tick(period)
                return executed
            except Expired as cause:
                ros.halt()  # `act()` may have gone on past the guard
                ros.previous_action = None
                ros.commander.renew()
                info["interrupted"] = str(cause)

    def _wait_for_old_sensors(self, max_age: float) -> None:
        ros = self._ros
        counts = [n if sensor.age() > max_age else 0 for sensor, n in zip(ros.sensors, ros.counts(), strict=True)]
        ros.wait(lambda: not ros.unheard(counts))

    def _decide_and_act(self, action: Any, info: dict[str, Any]) -> Any:
        self._motion.ready()
        if (human := self.human_action()) is not None:
            action, info["override"] = human, True
            if self._ros.teleop and self._ros.teleop.person.idle():
                info["interrupted"] = "idle teleoperation"
        self._safety.give_control("policy" if human is None else "person")
        with self._safety.latching():
            executed = self._motion.limit(action, by_person=human is not None)
        if not np.array_equal(executed, action) or human is not None:
            info["executed_action"] = executed
        if human is None and (self._place.demonstrating or self.offpolicy_without_policy):
            self._ros.halt()
            info["interrupted"] = "no teleoperation"
        else:
            self._ros.previous_action = executed
            self._motion.send(executed)
        return executed

    def _finish_tick(self, period: float) -> None:
        ros, commanded_at = self._ros, self._ros.time.seconds() or 0.0
        # A message from early in the tick may have been measured before the command took effect.
        # A camera's stamp says whether it was, so any new frame will do here.
        at_first = ros.counts()
        ros.wait_until(self._tick_ends - period / 2)
        counts = [
            old if own.delay() else new for own, old, new in zip(ros.sensors, at_first, ros.counts(), strict=True)
        ]
        self._steps += 1
        if self._steps % _LISTENER_TICKS == 0:
            ros.check_listeners()
        ros.wait_until(self._tick_ends)
        ros.wait(lambda: not ros.unheard(counts))
        if cameras := awaited_cameras(ros.sensors, self.rate):
            self._await_frames(cameras, commanded_at, period)

    def _await_frames(self, cameras: list[LiveSensor], commanded_at: float, period: float) -> None:
        """For frames that were captured after the command.

        A camera at the robot's own rate misses one whenever a command is late. Waiting for its next would cost a whole
        tick each time, so that is done only at a second miss in a row, which means that the two are out of phase.
        """

        def fresh() -> bool:
            return all(stamp_of(camera.latest) >= commanded_at for camera in cameras)

        self._ros.wait_until(self._tick_ends + (period if self._missed_a_frame else period / 5), fresh)
        self._missed_a_frame = not fresh()

    def _prepare_episode(self) -> None:
        ros = self._ros
        if self._place.has_episodes:
            with ros.commander.resetting():
                self.start_episode()
        if ros.teleop:
            ros.teleop.person.forget()
        ros.wait_for_robot()
        if self._place.demonstrating:
            ros.wait_naming(lambda: self.human_action() is None and "teleoperation")
            ros.wait_for_sensors()
            self._safety.wait_for("")

    def _take_duration(self) -> float:
        before, self._observed_at = self._observed_at, self._ros.time.now()
        return max((self._observed_at - before) * self.rate, math.ulp(1.0))
