"""A robot's steps, and a person's later word on them, as records for its link."""

from ros_offpolicy.core.transition import HEADER
from ros_offpolicy.robot.agents import Agents, Step
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.marks import Marks
from ros_offpolicy.robot.recorder import Recorder


class Reporter:
    """`marks` are those of a ROS environment."""

    def __init__(self, agents: Agents, link: Link, marks: Marks | None = None) -> None:
        self._link, self._marks, self._agents = link, marks, agents.count
        self._recorder = Recorder(agents.spaces, agents.count, link.hello.role == "evaluator")
        self._began = 0.0
        self._last_step = b""
        """Of the episode, unless it was interrupted."""

    def begin_action(self) -> None:
        self._link.acting.set()
        self._began = self._link.clock()

    def hand_over(self, steps: list[Step], policy: int) -> None:
        link = self._link
        now = link.clock()
        for step in steps:
            record = self._recorder.record(step, policy, now, now - self._began)
            over = step.terminated or step.truncated
            if link.hello.role == "demonstrator" and not (step.info.get("override") or over):
                continue
            link.hand_over(record)
            if self._marks and not step.info.get("interrupted"):
                self._last_step = record
            if self._marks and over and self._last_step:
                total = HEADER.unpack_from(record)[-1]
                self._marks.offer(self._recorder.amender(self._last_step, total, link.hand_over))
                self._last_step = b""

    def abandon_episodes(self) -> None:
        self._last_step = b""
        for agent in range(self._agents):
            self._recorder.end_episode(agent)

    def discard(self, last: bool) -> None:
        for record in self._recorder.discards(last):
            self._link.hand_over(record)
