"""The acting loop of a robot in training: observe, decide, act, hand the transition over."""

from collections import Counter

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import same_angles
from ros_offpolicy.core.transition import HEADER
from ros_offpolicy.robot.agents import Agents, Step
from ros_offpolicy.robot.exploration import Explorer
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.recorder import Recorder
from ros_offpolicy.robot.safety import Safety, unusable


class ActingLoop:
    def __init__(self, settings: Settings, agents: Agents, link: Link, safety: Safety) -> None:
        talks_to_ros = bool(safety.attached)
        self._settings, self._agents, self._link, self._safety = settings, agents, link, safety
        self._role = link.hello.role
        # A world that keeps moving, or an episode that is being scored, cannot be left waiting half way.
        self._whole_episodes = talks_to_ros or self._role == "evaluator"
        self._talks_to_ros = talks_to_ros
        self._recorder = Recorder(agents.spaces, agents.count, self._role == "evaluator")
        self._last_step = b""
        self._throttle = Throttle()
        self._for_credit = "the next evaluation" if self._role == "evaluator" else "the learner to catch up"

    def run(self) -> None:
        """Act until the safety chain is closed."""
        agents, link = self._agents, self._link
        if not self._wait_for_turn():
            return
        assert link.reply and link.policy
        agents.seed = seed = self._settings.robot_seed(link.name, link.reply.starts)
        explorer = Explorer(agents.spaces, agents.count, seed + 2**31)
        policy, holds = link.policy, self._safety.holds
        played: Counter[int] = Counter()
        while self._wait_for_turn():
            if holds != self._safety.holds and link.hello.real_time and not self._talks_to_ros:
                self._abandon_episodes()  # the world has moved on since the last observation
            holds = self._safety.holds
            if self._role != "evaluator":
                policy = link.policy
            elif agents.between_episodes:
                # Every policy gets the same episodes, or the best one would be the luckiest.
                policy = link.policy
                agents.seed = self._settings.robot_seed(link.name, played[policy.version])
                played[policy.version] += 1
            agents.spaces.angles.update(link.reply.angles or {})
            try:
                observations = agents.observe()
            except Interrupted:
                continue
            if agents.spaces.angles != link.angles and not self._has_the_runs_angles():
                self._abandon_episodes()
                continue
            how = link.reply.exploration
            if self._role == "collector":
                actions = explorer.act(policy, observations, how)
            else:
                actions = policy.run(["action"], observations)[0]
            # A random action would hide an observation that the policy cannot act on.
            judged = policy.run(["action"], observations)[0] if how.warm_up and link.hello.real_time else actions
            if fault := unusable(observations, judged):
                self._refuse(fault)
                continue
            if not self._talks_to_ros and self._safety.obstacle():  # it may have come during a long reset
                continue
            link.acting.set()
            started = link.clock()
            steps = agents.step(actions)
            ended = link.clock()
            for step in steps:
                record = self._recorder.record(step, policy.version, ended, ended - started)
                over = step.terminated or step.truncated
                if self._role != "demonstrator" or step.info.get("override") or over:
                    link.hand_over(record)
                    self._offer_to_amend(step, record)
                if over:
                    explorer.end_episode(step.agent, how)

    def discard(self, last: bool) -> None:
        for record in self._recorder.discards(last):
            self._link.hand_over(record)

    def _offer_to_amend(self, step: Step, record: bytes) -> None:
        if not self._talks_to_ros:
            return
        marks, reply = self._safety.marks, self._link.reply
        marks.too_late = "" if reply and reply.angles is not None else "to amend an episode, upgrade the learner"
        self._last_step = self._last_step if step.info.get("interrupted") else record
        if step.terminated or step.truncated:
            if self._last_step and not marks.too_late:
                total = HEADER.unpack_from(record)[-1]
                marks.offer(self._recorder.amender(self._last_step, total, self._link.hand_over))
            self._last_step = b""

    def _has_the_runs_angles(self) -> bool:
        """Another robot may have heard its lidar a moment earlier."""
        link, safety, own = self._link, self._safety, dict(self._agents.spaces.angles)

        def settled() -> dict[str, list[float]]:
            return own if not link.reply or link.reply.angles is None else link.reply.angles

        link.propose(own)
        with safety.lock:
            safety.lock.wait_for(lambda: safety.closing or own.keys() <= settled().keys(), wire.SILENCE)
        return all(same_angles(angles, settled().get(name, angles)) for name, angles in own.items())

    def _refuse(self, fault: str) -> None:
        self._throttle.warn("action", f"the episode was ended by {fault}; is the observation finite?")
        if self._link.hello.real_time:
            self._safety.stop(fault)
        self._abandon_episodes()

    def _abandon_episodes(self) -> None:
        self._agents.between_episodes, self._last_step = True, b""
        for agent in range(self._agents.count):
            self._recorder.end_episode(agent)

    def _wait_for_turn(self) -> bool:
        safety = self._safety
        if not self._obstacle():
            return not safety.closing
        self._link.wake.set()
        with safety.lock:
            safety.halt()
            while not safety.closing and (obstacle := self._obstacle()):
                if obstacle == self._for_credit:
                    safety.waiting_for = obstacle  # too frequent to log
                else:
                    safety.wait_for(obstacle)
                safety.lock.wait(wire.HEARTBEAT)
            safety.wait_for("")
            return not safety.closing

    def _obstacle(self) -> str:
        link, between = self._link, self._agents.between_episodes
        if self._talks_to_ros and not between and not self._safety.closing:
            return ""  # the environment truncates the episode itself if it was stopped
        if obstacle := self._safety.obstacle():
            return obstacle
        if link.reply is None:
            return "a learner"
        if link.policy is None:
            return "a policy that passed evaluation" if link.hello.gated else "a policy"
        if link.hello.real_time:
            may_stop = between or self._agents.count > 1
            return "the learner to return" if may_stop and link.silence() > self._settings.learner_timeout else ""
        if link.has_credit() or (self._whole_episodes and not between):
            return ""
        return self._for_credit if link.silence() < wire.SILENCE else "the learner to return"
