"""The robot's side of delivery: join a run, send transitions until they are acknowledged, take new policies.

The acting loop only calls `hand_over` and reads attributes. `poll`, on another thread, does all that may block.
"""

import math
import threading
import uuid
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.identity import task_of, with_code
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.robot.outbox import Outbox, outbox_path, require_room

_BATCHES_IN_FLIGHT = 8
_FIRST_RETRY, _LAST_RETRY = 0.5, 8.0
_JOINING_SECONDS = 0.05
"""At least, between the first reports. They, and their replies, are lost until DDS has matched both topics."""
_GATHER_SECONDS = 0.4
"""A message costs both sides about a millisecond whatever its size, so transitions that are in no hurry go together."""


class Link:
    def __init__(
        self,
        settings: Settings,
        name: str,
        hello: wire.Hello,
        send: Callable[[bytes], None],
        clock: Callable[[], float],
        run: str = "",
    ) -> None:
        self.name, self.run, self.clock = name, run, clock
        self.hello = hello.model_copy(update={"task": with_code(task_of(settings, name, filled=True))})
        self.channel: wire.Channel = "candidate" if hello.role == "evaluator" else "passed" if hello.gated else "newest"
        self.session = uuid.uuid4().hex[:16]
        self.reply: wire.Reply | None = None
        self.refusal = ""
        self.policy: Policy | None = None
        self.outbox: Outbox | None = None
        self.phase: Literal["running", "stopping", "left"] = "running"
        self.waiting_for = self.control = ""
        self.warnings: list[str] = []
        self.views: Callable[[], list[wire.ChangedView]] = list
        self.angles: dict[str, list[float]] = {}
        self.wake = threading.Event()
        """Set when `poll` has something urgent to do."""
        self.acting = threading.Event()
        """Set as each action begins: the moment at which other threads disturb the control loop least."""
        self._settings, self._send = settings, send
        self._spaces = Spaces.parse(hello.spaces)
        require_room(settings.outbox_limit_mb, self._spaces)
        self._fresh: deque[bytes] = deque()
        self._replies: deque[bytes] = deque(maxlen=256)
        self._newest_policy: deque[bytes] = deque(maxlen=1)
        self._handed, self._wake_at = 0, math.inf
        self._short_of_credit = False
        self._in_flight: deque[tuple[str, int]] = deque()
        self._position = 0
        self._heard_at = self._sent_at = self._delivered_at = -math.inf
        self._retry_at, self._retry_after = math.inf, _FIRST_RETRY
        self._throttle, self._made_at = Throttle(), clock()

    def hand_over(self, record: bytes) -> None:
        self._fresh.append(record)
        self._handed += 1
        if self._handed >= self._wake_at:
            self._wake_at, self._short_of_credit = math.inf, True
            self.wake.set()

    def propose(self, angles: dict[str, list[float]]) -> None:
        """Tell the learner at once. The first robot to hear a lidar decides its angles for the run."""
        self.angles, self._sent_at = angles, -math.inf
        self.wake.set()

    def has_credit(self) -> bool:
        if self.reply is None or self.outbox is None:
            return False
        return self.reply.limit is None or self._handed - self.outbox.dropped.get(self.session, 0) < self.reply.limit

    def silence(self) -> float:
        """Seconds since the learner was last heard."""
        return self.clock() - self._heard_at

    def outbox_path(self) -> Path:
        return outbox_path(self._settings.outbox_dir, self.run, self.name)

    def backlog(self) -> int:
        return len(self._fresh) + (self.outbox.count if self.outbox else 0)

    def receive_reply(self, payload: bytes) -> None:
        self._replies.append(payload)
        self.wake.set()

    def receive_policy(self, payload: bytes) -> None:
        self._newest_policy.append(payload)
        self.wake.set()

    def poll(self) -> None:
        while self._replies:
            try:
                self._take_reply(wire.decode(wire.Reply, self._replies.popleft()))
            except wire.WireError as error:
                self._throttle.warn("reply", f"ignored a malformed reply: {error}")
        hurried, self._short_of_credit = self._short_of_credit, False
        if self.outbox and self._fresh:
            self._store(self.outbox)
        if self.reply and self._newest_policy:
            self._take_policy(self._newest_policy.popleft())
        if self.outbox and self.silence() < wire.SILENCE:
            self._deliver(self.outbox, hurried)
        joining = self.reply is None and self.clock() < self._made_at + wire.SILENCE
        if self.clock() - self._sent_at >= (_JOINING_SECONDS if joining else wire.HEARTBEAT):
            self.report()

    def report(self, batch: wire.Batch | None = None) -> None:
        self._sent_at = self.clock()
        report = wire.Report(
            robot=self.name,
            session=self.session,
            run=self.run,
            clock=self._sent_at,
            phase=self.phase,
            waiting_for=self.waiting_for[:1000],
            warnings=[warning[:1000] for warning in self.warnings[:8]],
            policy=self.policy.version if self.policy else 0,
            backlog=self.backlog(),
            views=self.views(),
            angles=self.angles,
            control=self.control,
            dropped=self.outbox.dropped if self.outbox else {},
            # A learner that has restarted stays silent until it has been told who this is.
            hello=self.hello if self.silence() > 3 * wire.HEARTBEAT else None,
            batch=batch,
        )
        self._send(wire.encode(report))

    def _take_reply(self, reply: wire.Reply) -> None:
        if reply.session != self.session:
            return
        if self.run and reply.run != self.run:
            self._throttle.warn(
                "run", "the learner in this namespace belongs to another run; waiting for this robot's own"
            )
            return
        if reply.is_outdated():
            self.refusal = "it is of an older release; upgrade the learner, resume its run, and start this robot again"
            return
        if reply.refusal:
            self.refusal = reply.refusal
            return
        if self.outbox is None:
            self.run = reply.run
            self.outbox = Outbox(
                self.outbox_path(), self.session, self._settings.outbox_limit_mb * 1e6, self.hello.real_time
            )
            if self.outbox.count:
                log.info(f"delivering {self.outbox.count} transitions from before this robot restarted")
        returned = self.silence() >= wire.SILENCE
        self._heard_at, self.reply = self.clock(), reply
        progress = sum(self.outbox.acknowledge(session, below) for session, below in reply.acknowledged.items())
        self._in_flight = deque(sent for sent in self._in_flight if sent[1] > reply.acknowledged.get(sent[0], 0))
        if progress or returned:
            self._retry_after = _FIRST_RETRY
            self._retry_at = self._heard_at + (0 if returned else _FIRST_RETRY)
        # Asking for more at half of the credit keeps a robot that the learner can follow from ever waiting.
        self._wake_at = math.inf if reply.limit is None else (self._handed + reply.limit) / 2

    def _store(self, outbox: Outbox) -> None:
        dropped = outbox.dropped.get(self.session, 0)
        outbox.add([self._fresh.popleft() for _ in range(len(self._fresh))])
        if outbox.dropped.get(self.session, 0) > dropped:
            self._throttle.warn(
                "dropped",
                f"the outbox is full: {outbox.dropped[self.session]} transitions dropped; raise outbox_limit_mb",
            )

    def _deliver(self, outbox: Outbox, hurried: bool) -> None:
        now = self.clock()
        if self._in_flight and now >= self._retry_at:
            self._in_flight.clear()
            self._position = 0
            self._retry_after = min(2 * self._retry_after, _LAST_RETRY)
        hurried = hurried or self.phase != "running" or not self.has_credit() or outbox.fills_a_batch()
        if not hurried and now < self._delivered_at + _GATHER_SECONDS:
            return
        while (
            outbox.count and len(self._in_flight) < _BATCHES_IN_FLIGHT and (found := outbox.batch_after(self._position))
        ):
            batch, self._position = found
            if not self._in_flight:
                self._retry_at = now + self._retry_after
            self._in_flight.append((batch.session, batch.first + len(batch.records)))
            self._delivered_at = now
            self.report(batch)

    def _take_policy(self, payload: bytes) -> None:
        try:
            message = wire.decode(wire.PolicyMessage, payload)
            if message.run == self.run:
                policy = Policy(message.model, "the learner's policy")
                if self.policy is None or policy.view is not self.policy.view:
                    policy.attach(self._spaces, self._settings.hyperparameters.frame_stack or 1)
                self.policy, self._sent_at = policy, -math.inf  # the learner holds the next until this one is reported
        except (wire.WireError, SettingsError) as error:
            self._throttle.warn("policy", f"ignored a policy: {error}")
