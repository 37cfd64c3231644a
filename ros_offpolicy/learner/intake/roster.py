"""Who belongs to the run: joining, returning and being refused."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from ros_offpolicy.core import wire
from ros_offpolicy.core.algorithms import learns_to_see, misfit_of
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.identity import Identity, code_in, describe, differences, how_to_allow, task_of
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import MAX_ROBOTS, Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.transition import NO_STEP, Transitions, record_type
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.base import change_of_base, label_for

_IN_FLIGHT_SECONDS, _STARTING_SECONDS = 1.0, 10.0
_GOAL_KEYS = {"achieved_goal", "desired_goal"}


class Refusal(Exception):
    """Why a robot may not join. Both sides show it."""


@dataclass
class Member:
    """The process that holds a robot's name."""

    hello: wire.Hello
    report: wire.Report
    heard_at: float
    limit: int = 0
    rivals: dict[str, float] = field(default_factory=dict)
    durations: deque[tuple[float, float, int]] = field(default_factory=lambda: deque(maxlen=100))
    """Ticks, seconds and transitions of the latest batches."""
    longest_action: float = 0.0
    active_at: float = 0.0
    """When it last delivered, or said what it waits for. Since then it has been inside its environment."""

    def note_activity(self, now: float) -> None:
        self.longest_action, self.active_at = max(self.longest_action, now - self.active_at), now

    def note(self, transitions: Transitions, now: float) -> None:
        steps = transitions.select(~transitions.flagged(NO_STEP))
        self.note_activity(now)
        if len(rows := steps.rows):
            self.durations.append((float(rows["duration"].sum()), float(rows["seconds"].sum(dtype=float)), len(rows)))
            self.longest_action = max(self.longest_action, float(rows["seconds"].max()))

    def connected(self, now: float) -> bool:
        return self.report.phase != "left" and now - self.heard_at < wire.SILENCE


def misfit(settings: Settings, spaces: Spaces) -> str | None:
    """Why these settings cannot train a robot with these spaces, or None."""
    given, recorded = settings.hyperparameters, spaces
    try:
        spaces = View.of(settings, recorded).seen
    except SettingsError as error:
        return str(error)
    if reason := misfit_of(settings.algorithm, spaces, learns_to_see(settings, spaces)):
        return reason
    if given.replay_buffer_class and not _GOAL_KEYS.issubset(spaces.inputs):
        return "HerReplayBuffer needs a Dict observation with achieved_goal and desired_goal"
    if given.policy and (given.policy == "MultiInputPolicy") != spaces.keyed:
        return f"hyperparameters.policy {given.policy} does not fit {spaces.observation}; leave it out"
    if (size := record_type(recorded).itemsize) > wire.MAX_BYTES // 2:
        return f"one transition takes {size} bytes, over the limit of {wire.MAX_BYTES // 2}"
    return None


class Roster:
    def __init__(self, settings: Settings, run: str, spaces: Spaces | None, code: Identity) -> None:
        self.spaces, self.code = spaces, code
        """Where the learner lacks the source of a function, the first robot that has it decides."""
        self.members: dict[str, Member] = {}
        self.all_can_wait = True
        """No robot has been real-time, or had a ROS world that moves on while it decides."""
        self._settings, self._run, self._joined_at = settings, run, 0.0

    def connected(self, now: float) -> dict[str, Member]:
        return {name: member for name, member in self.members.items() if member.connected(now)}

    def still_to_join(self, starting: Collection[str], now: float) -> float:
        """The share of these robots that is missing, while they keep coming. A short run must not end without them."""
        waiting = starting and now - self._joined_at < _STARTING_SECONDS
        return sum(name not in self.members for name in starting) / len(starting) if waiting else 0.0

    def admit(self, report: wire.Report, now: float) -> Member | None:
        """The member who sent this report, or None while that is undecided. Raises Refusal."""
        if report.run not in ("", self._run):
            raise Refusal("it belongs to another run; restart it to join this one")
        if report.is_outdated():
            raise Refusal("it is of an older release; upgrade ros_offpolicy on its host. Its outbox is delivered then")
        member = self.members.get(report.robot)
        if member and member.report.session == report.session:
            member.heard_at = now
            if report.backlog or (report.waiting_for and report.phase == "running"):
                member.note_activity(now)
            if report.clock >= member.report.clock:
                member.report = report
            return member
        if report.hello is None or report.phase == "left":
            return None
        if member and member.connected(now):
            # The ROS graph shows a killed node for 20 s, so only a later sign of life proves that the name is taken.
            if member.heard_at > member.rivals.setdefault(report.session, now) + _IN_FLIGHT_SECONDS:
                raise Refusal(f"the name '{report.robot}' is already in use by a running robot")
            return None
        if member is None and len(self.members) >= MAX_ROBOTS:
            raise Refusal(f"a run takes at most {MAX_ROBOTS} robots")
        expected = self._settings.options(report.robot)
        if (expected.gated and not report.hello.gated) or expected.role not in ("collector", report.hello.role):
            setting = "gated: true" if expected.gated and not report.hello.gated else f"role: {expected.role}"
            raise Refusal(f"the learner's settings give it `{setting}`; start it with the same config")
        if report.hello.gated and self._settings.evaluation.pass_return is None:
            raise Refusal("a gated robot needs evaluation.pass_return on the learner")
        if reason := self._settings.needs_goal_reward(may_be_real=report.hello.real_time):
            raise Refusal(reason)
        spaces = self._check_spaces(report.hello)
        self._check_task(report.robot, report.hello.task)
        self.spaces = self.spaces or spaces
        log.info(f"{report.robot} {'returned' if member else 'joined'}")
        self._joined_at = self._joined_at if member else now
        self.all_can_wait &= not (report.hello.real_time or spaces.may_be_real)
        member = self.members[report.robot] = Member(report.hello, report, now, active_at=now)
        return member

    def _check_spaces(self, hello: wire.Hello) -> Spaces:
        try:
            spaces = Spaces.parse(hello.spaces)
        except ValueError as error:
            raise Refusal(str(error)) from error
        known = self.spaces
        if reason := known.mismatch(spaces, "the run", "this robot") if known else misfit(self._settings, spaces):
            raise Refusal(reason)
        if known and list(known.frames.items()) != list(spaces.frames.items()):
            raise Refusal(f"keep_frames is set for {list(known.frames)} in the run, but for {list(spaces.frames)} here")
        base = self._settings.base_policy
        ours = known.base if known else label_for(base) if base else ""
        if change := change_of_base(ours, spaces.base, self._settings.same_task_despite):
            raise Refusal(f"in the run, {change}; start it with the learner's config and files")
        return spaces

    def _check_task(self, robot: str, task: Identity | None) -> None:
        if task is None:
            return
        settings = self._settings
        if found := differences(task_of(settings, robot, filled=True) | self.code, task, settings.same_task_despite):
            raise Refusal(
                f"its task is not the one that the run's settings give it: {describe(found)}. "
                f"Start it with the learner's config and code, or give it its own env_kwargs under `robots` there. "
                f"{how_to_allow(found, settings)} on the learner"
            )
        self.code = code_in(task) | self.code
