"""When a robot in training may act, and on which policy."""

from collections import Counter

from ros_offpolicy.core import wire
from ros_offpolicy.core.log import log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import same_angles
from ros_offpolicy.robot.agents import Agents
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.safety import Safety

_LEARNER_LOST = "the learner to return"


class Stale(Exception):
    """The last observation cannot be acted on, so its episode has to be given up."""


class Turns:
    def __init__(self, settings: Settings, agents: Agents, link: Link, safety: Safety) -> None:
        self._settings, self._agents, self._link, self._safety = settings, agents, link, safety
        self._role, self._uses_ros = link.hello.role, bool(safety.attached)
        self._for_credit = "the next evaluation" if self._role == "evaluator" else "the learner to catch up"
        self._policy: Policy | None = None
        self._holds = safety.holds
        self._evaluated: Counter[int] = Counter()

    def wait(self) -> bool:
        """Returns false once the safety chain is closed."""
        safety = self._safety
        if not self._obstacle():
            return not safety.closing
        self._link.wake.set()
        with safety.lock:
            safety.halt()
            while not safety.closing and (obstacle := self._obstacle()):
                if obstacle == _LEARNER_LOST and self._link.hello.real_time and self._needs_arming():
                    log.warning("disarmed, so that the learner's return does not set the robot going by itself")
                    safety.disarm()
                elif obstacle == self._for_credit:
                    safety.waiting_for = obstacle  # too frequent to log
                else:
                    safety.wait_for(obstacle)
                safety.lock.wait(wire.HEARTBEAT)
            safety.wait_for("")
            return not safety.closing

    def seed(self) -> int:
        """Of this start of the robot."""
        assert self._link.reply
        return self._settings.robot_seed(self._link.name, self._link.reply.starts)

    def take(self) -> tuple[Policy, wire.Exploration | None]:
        """The policy for the next action, and how to explore around it."""
        agents, link = self._agents, self._link
        assert link.reply and link.policy
        held, self._holds = self._holds != self._safety.holds, self._safety.holds
        if held and link.hello.real_time and not self._uses_ros and not agents.between_episodes:
            raise Stale  # the world has moved on since the last observation
        if self._role != "evaluator":
            self._policy = link.policy
        elif agents.between_episodes or not self._policy:
            # Every policy gets the same episodes, or the best one would be the luckiest.
            self._policy = link.policy
            agents.seed = self._settings.robot_seed(link.name, self._evaluated[self._policy.version])
            self._evaluated[self._policy.version] += 1
        if agents.between_episodes:
            self._agree_on_angles()
        return self._policy, link.reply.exploration if self._role == "collector" else None

    def _agree_on_angles(self) -> None:
        """The first scan of a run decides where a lidar's bins lie, and another robot's may come a moment earlier."""
        link, safety, angles = self._link, self._safety, self._agents.spaces.angles

        def of_the_run() -> dict[str, list[float]]:
            return link.reply.angles if link.reply else {}

        angles.update(of_the_run())
        self._agents.observe()
        if angles != link.angles:
            link.propose(dict(angles))
            with safety.lock:
                safety.lock.wait_for(lambda: safety.closing or angles.keys() <= of_the_run().keys(), wire.SILENCE)
            if not all(same_angles(ours, of_the_run().get(name, ours)) for name, ours in angles.items()):
                raise Stale

    def _needs_arming(self) -> bool:
        return any(not robot.autostart for robot in self._safety.attached)

    def _obstacle(self) -> str:
        link, between = self._link, self._agents.between_episodes
        if self._uses_ros and not between and not self._safety.closing:
            return ""  # the world keeps moving, and the environment truncates the episode itself if it was stopped
        if obstacle := self._safety.obstacle():
            return obstacle
        if link.reply is None:
            return "a learner"
        if link.policy is None:
            return "a policy that passed evaluation" if link.hello.gated else "a policy"
        if link.hello.real_time:
            may_stop = between or self._agents.count > 1
            return _LEARNER_LOST if may_stop and link.silence() > self._settings.learner_timeout else ""
        if link.has_credit() or (self._role == "evaluator" and not between):
            return ""
        return self._for_credit if link.silence() < wire.SILENCE else _LEARNER_LOST
