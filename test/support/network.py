"""Robots and a learner in one thread, joined by a list of messages and a clock that the test moves."""

from benchmarks.tasks import constant_policy
from ros_offpolicy.core import wire
from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.learner.observers import Observers
from ros_offpolicy.learner.policies.versions import Version
from ros_offpolicy.learner.run.run import Run
from ros_offpolicy.robot.link import Link

from support.data import SPACES, record, settings

LEARNER = "learner"


class Network:
    def __init__(self, folder, starting=(), **values):
        self.starting = starting
        self.settings = settings(**{"run_dir": str(folder / "run"), "outbox_dir": str(folder / "outbox"), **values})
        self.time, self.in_transit, self.links, self.latched = 0.0, [], [], {}
        self.learner = self.folder = None
        self.start_learner()

    def start_learner(self):
        self.folder = RunFolder(self.settings)
        journal = self.folder.open()
        journal.query("PRAGMA synchronous = OFF")
        self.learner = Run(self.settings, self.folder, journal, Observers([]), self, lambda: self.time, self.starting)
        self.settings.resume = True
        if not journal.last_policy():
            self.offer(1, updates=0)
            self.learner.poll()

    def kill_learner(self):
        self.learner.journal.close()
        self.folder.release()
        self.learner, self.latched = None, {}

    def start_robot(self, name, spaces=SPACES, run="", given=None, **hello):
        """`given` are settings in which it differs from the learner."""
        chosen = with_overrides(self.settings.dump(), given) if given else self.settings
        hello = wire.Hello(spaces=spaces.describe(), **hello)
        offset = 1000.0 * len(self.links)  # no two clocks agree

        def send(payload):
            self.in_transit.append((LEARNER, payload))

        link = Link(chosen, name, hello, send, lambda: self.time + offset, run)
        self.links.append(link)
        if payload := self.latched.get(link.channel):
            link.receive_policy(payload)
        return link

    def kill_robot(self, link):
        self.links.remove(link)
        if link.outbox:
            link.outbox.close()

    def offer(self, version, updates=1, keep=False):
        self.learner.versions.offers.append(Version(version, constant_policy(SPACES, [0.0], version), updates, keep))

    def reply(self, robot, payload):
        self.in_transit.append((robot, payload))

    def publish_policy(self, channel, payload):
        self.latched[channel] = payload
        for link in self.links:
            if link.channel == channel:
                link.receive_policy(payload)

    def deliver(self, receiver, payload):
        if receiver == LEARNER and self.learner:
            self.learner.receive(payload)
        for link in self.links:
            if link.name == receiver:
                link.receive_reply(payload)

    def run(self, seconds=0.5, each=lambda: None):
        """A perfect network, for so long."""
        for _ in range(round(seconds / 0.1)):
            self.time += 0.1
            each()
            for link in self.links:
                link.poll()
            self._flush()
            if self.learner:
                self.learner.poll()
            self._flush()

    def stored(self):
        """The first observation of every transition in the journal."""
        arrivals = self.learner.journal.read()
        return [int(x) for arrival in arrivals for x in arrival.transitions.rows["observation"]["observation"][:, 0]]

    def _flush(self):
        messages, self.in_transit = self.in_transit, []
        for message in messages:
            self.deliver(*message)


def joined(net, name="a", **hello):
    link = net.start_robot(name, **hello)
    net.run()
    return link


def send(link, numbers):
    for number in numbers:
        link.hand_over(record(number))
