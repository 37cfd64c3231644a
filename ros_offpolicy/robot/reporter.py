"""A robot's steps, and a person's later word on them, as records for its link."""

from ros_offpolicy.robot.agents import Agents, Step
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.marks import Marks
from ros_offpolicy.robot.recorder import Recorder


class Reporter:
    """`marks` are those of a ROS environment."""

    def __init__(self, agents: Agents, link: Link, marks: Marks | None = None) -> None:
        self._link, self._marks, self._agents = link, marks, agents.count
        self._recorder = Recorder(agents.spaces, agents.count, link.hello.role == "evaluator")
        if marks:
            marks.numbering = lambda: self._recorder.episode()[0]
        self._began = 0.0
        self._latest: dict[int, tuple[Step, int]] = {}
        """Each agent's last step, and the policy that took it."""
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
            self._latest[step.agent] = step, policy
            over = step.terminated or step.truncated
            if link.hello.role == "demonstrator" and not (step.info.get("override") or over):
                continue
            link.hand_over(record)
            if self._marks and not step.info.get("interrupted"):
                self._last_step = record
            if self._marks and over and self._last_step:
                self._marks.offer(self._recorder.amender(self._last_step, record, link.hand_over))
                self._last_step = b""

    def abandon_episodes(self, by_person: bool = False) -> None:
        """A person's stop is a failure, so it is reported as a last step that was interrupted."""
        self._last_step = b""
        for agent, (step, policy) in list(self._latest.items()):
            if by_person and self._recorder.episode(agent)[1]:
                info = {"interrupted": True, "by_person": True}
                self.hand_over(
                    [step._replace(observation=step.next_observation, reward=0.0, truncated=True, info=info)], policy
                )
            self._recorder.end_episode(agent)

    def correct(self, word: str, episode_id: int = 0, age: float = 0.0) -> str:
        """`word` is success, failure, discard or discard_last. Returns which episode it was, or raises ValueError.

        With no id, it is the one that a person meant `age` seconds ago.
        """
        numbers = {known: int(number) for number, known in self._ids().items()}
        if episode_id and episode_id not in numbers:
            raise ValueError(f"episode {episode_id} is none of its latest")
        number = numbers[episode_id] if episode_id else self._marks.meant(age) if self._marks else None
        if word in ("success", "failure"):
            number = (self._marks or Marks()).give(word == "success", number)
        else:
            number = self._discard(word == "discard_last", None if word == "discard_last" else number, bool(episode_id))
        known = self._ids().get(str(number))
        return f"episode {known}" if known else "its newest episode"

    def _ids(self) -> dict[str, int]:
        return self._link.reply.episode_ids if self._link.reply else {}

    def _discard(self, last: bool, number: int | None, alone: bool) -> int:
        """With no number, each agent's episode that is under way, or else its last."""
        chosen = []
        for agent in range(1 if alone else self._agents):
            current, under_way = self._recorder.episode(agent)
            latest = current - (last or not under_way)
            chosen += [(agent, latest if number is None else min(number, latest))] * (latest >= 0)
        if not chosen:
            raise ValueError("no episode has finished since it started")
        for agent, episode in chosen:
            self._link.hand_over(self._recorder.discard(agent, episode))
        return chosen[0][1]
