"""The safety chain: whether the robot may move, and what of an action may reach it. It is not certified."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.hosts import living_id
from ros_offpolicy.core.log import log
from ros_offpolicy.robot.marks import Marks

if TYPE_CHECKING:
    from ros_offpolicy.core.wire import ChangedView
    from ros_offpolicy.robot.scene_watch import SceneWatch
    from ros_offpolicy.task.act.leader import Leader

EMERGENCY_STOP = "an emergency stop"
STOP_BUTTON = "the stop button"
CHANGED_VIEW = "a changed view"
SUCCESS = "its success"
AN_ATTEMPT = "an attempt (ros-offpolicy control attempt)"
_BUTTON_SECONDS = 1.0


class Attached(Protocol):
    """A ROS environment, as its node and the chain see it. One environment may be made of several."""

    autostart: bool

    def claim(self) -> None:
        """Become the only commander of the robot, or raise."""

    def halt(self) -> None:
        """Have the stop sent, without waiting for that."""

    def confirm(self) -> None:
        """Return once it has been sent, or raise ValueError."""

    def warnings(self) -> list[str]: ...

    def close(self) -> None: ...


class Safety:
    """The switches that hold a robot. Any thread may turn them.

    Commands are sent while holding `lock`, and `halt` runs under it, so no command can follow a stop.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.lock = threading.Condition()
        self.id, sign_of_life = living_id()
        weakref.finalize(self, sign_of_life.close)
        self.attached: list[Attached] = []
        self.armed = True
        self.paused = False
        self.stop_reason = ""
        self.closing = False
        self.idle: bool | None = None
        """Where episodes are played on request, whether none is under way. Whatever holds the robot ends one."""
        self.holds = 0
        """Counts the times that the robot was held, so that an action notices a stop that is already released."""
        self.held_by = ""
        """What did so last, unless that was a pause or the end of an attempt."""
        self.held_by_person = False
        """Whether the last of those was a person's stop or disarming, and no pause, fault or end of the run."""
        self.stops = 0
        """Counts the stops after which someone may be near the robot."""
        self.waiting_for, self.control = "", "policy"
        self.marks = Marks()
        self.leader: Leader | None = None
        self.scene_watch: SceneWatch | None = None
        self.commands: dict[str, Callable[[], None]] = {"arm": self.arm}
        """Those that a node carries out in its own way."""
        self.correct: Callable[[str, int, float], str] = self._mark
        """As `Reporter.correct`, which replaces it in training."""
        self.reset_confirmed: bool | None = None
        self._clock = clock
        self._pressed: dict[tuple[str, Hashable], tuple[float, Callable[[], bool]]] = {}

    def obstacle(self) -> str:
        """What must happen before the robot may move; empty if it may."""
        if self.closing:
            return "the node to exit"
        if self.stop_reason.startswith(CHANGED_VIEW):
            return (
                f"a release, after {self.stop_reason} (put it back, or ros-offpolicy control accept-view; then release)"
            )
        if self.stop_reason:
            return f"a release, after {self.stop_reason} (ros-offpolicy control release)"
        if not self.armed:
            return "arming (ros-offpolicy control arm)"
        if self.idle:
            return AN_ATTEMPT
        return "the end of its pause (ros-offpolicy control resume)" if self.paused else ""

    def in_control(self) -> str:
        """`policy`, `person` or `reset`; empty while it stands."""
        return "" if self.obstacle() or self.waiting_for else self.control

    def give_control(self, to: str) -> None:
        if to != self.control and "person" in (to, self.control):
            log.info("a person has taken over" if to == "person" else "the policy is back in control")
        self.control = to

    def take_over(self) -> None:
        self._require_leader().take_over()

    def hand_back(self) -> None:
        self._require_leader().hand_back()

    def toggle_takeover(self) -> None:
        (self.hand_back if self._require_leader().in_control() else self.take_over)()

    def accept_view(self) -> str:
        if self.scene_watch is None:
            raise ValueError("no camera's view has changed")
        self.scene_watch.accept()
        return "and it goes on after a release"

    def changed_views(self) -> list["ChangedView"]:
        return self.scene_watch.views() if self.scene_watch and self.stop_reason else []

    def command(self, name: str) -> None:
        """What a button does. Raises ValueError if that cannot be done now."""
        if name == "arm":
            self.release()
        own = {"stop": lambda: self.stop(STOP_BUTTON), "confirm": self.confirm_reset} | self.commands
        if name in own:
            own[name]()
        else:
            log.info(f"{name}: {self.correct(name, 0, 0.0)}")

    def wait_for(self, what: str) -> None:
        """Say what the robot waits for, once."""
        if what and what != self.waiting_for and not self.closing:
            log.info(f"waiting for {what}")
        self.waiting_for = what

    def halt(self) -> None:
        self._with_each("halt")

    def confirm(self) -> None:
        self._with_each("confirm")

    def claim(self) -> None:
        for robot in self.attached:
            robot.claim()

    def detach(self) -> None:
        """Close the ROS environments, even those that the user's own `close()` forgot."""
        try:
            self._with_each("close")
        finally:
            self.attached, self.leader = [], None

    def warnings(self) -> list[str]:
        return [warning for robot in self.attached for warning in robot.warnings()]

    def arm(self) -> None:
        self._turn(armed=True)

    def disarm(self) -> None:
        self._turn(armed=False, stops=self.stops + 1)

    def pause(self) -> None:
        self._turn(paused=True, stops=self.stops + 1)

    def resume(self) -> None:
        self._turn(paused=False)

    def set_idle(self, idle: bool) -> None:
        self._turn(idle=idle)

    def close(self) -> None:
        self._turn(closing=True)

    def stop(self, reason: str = EMERGENCY_STOP) -> None:
        """Stop now, and stay stopped until `release`."""
        first = not self.stop_reason
        self._turn(stop_reason=self.stop_reason or reason, stops=self.stops + 1)
        if first:
            (log.info if reason == SUCCESS else log.warning)(f"stopped by {reason}")

    @contextlib.contextmanager
    def latching(self) -> Iterator[None]:
        """Around a limit. What it refuses needs a person to look, so it is a stop that waits for a release."""
        try:
            yield
        except Interrupted as cause:
            self.stop(str(cause))
            raise

    def button(self, topic: str, pressed: bool, sender: Hashable = None, there: Callable[[], bool] = bool) -> None:
        """An emergency stop topic's message. A release needs its sender to say false, or not to be `there`."""
        with self.lock:
            if pressed:
                self._pressed[topic, sender] = self._clock(), there
                self.stop()
            else:
                self._pressed.pop((topic, sender), None)

    def release(self) -> None:
        with self.lock:
            for (topic, _), (pressed_at, there) in self._pressed.items():
                if self._clock() - pressed_at < _BUTTON_SECONDS or there():
                    raise ValueError(f"{topic} still says true; its publisher must say false, or end")
            self._pressed.clear()
            self._turn(stop_reason="")

    def confirm_reset(self) -> None:
        if self.reset_confirmed is None:
            raise ValueError("no manual reset is being waited for")
        self._turn(reset_confirmed=True)

    def _mark(self, word: str, episode_id: int, age: float) -> str:
        if episode_id or word not in ("success", "failure"):
            raise ValueError("that is only for training")
        return f"episode {self.marks.give(word == 'success', self.marks.meant(age)) + 1}"

    def _require_leader(self) -> "Leader":
        if self.leader is None:
            raise ValueError("its `teleop` is no leader arm")
        return self.leader

    def _with_each(self, method: str) -> None:
        with contextlib.ExitStack() as each:  # even if another fails
            for robot in self.attached:
                each.callback(getattr(robot, method))

    def _turn(self, **switches: Any) -> None:
        with self.lock:
            was_free = not self.obstacle()
            vars(self).update(switches)
            self.lock.notify_all()
            if was_free and self.obstacle():
                self.holds += 1
                self.idle = None if self.idle is None else True
                self.held_by = self.stop_reason or (
                    "the node's exit" if self.closing else "" if self.armed else "disarming"
                )
                self.held_by_person = self.stop_reason in (EMERGENCY_STOP, STOP_BUTTON) or not self.armed
                self.halt()
