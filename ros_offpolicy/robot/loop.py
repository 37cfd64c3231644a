"""The loop of a robot in training: wait for its turn, act, and hand the transitions over."""

from typing import Any

from ros_offpolicy.core.errors import Interrupted
from ros_offpolicy.core.log import Throttle
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.robot.actor import Actor, Unusable
from ros_offpolicy.robot.agents import Agents
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.reporter import Reporter
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.robot.turns import Stale, Turns


def collect(
    settings: Settings, agents: Agents, link: Link, reporter: Reporter, safety: Safety, base: Any = None
) -> None:
    """Act until the safety chain is closed."""
    turns, throttle = Turns(settings, agents, link, safety), Throttle()
    if not turns.wait():
        return
    agents.seed = seed = turns.seed()
    actor = Actor(agents, safety, seed + 2**31, link.hello.real_time, reporter.begin_action, base)
    while turns.wait():
        try:
            policy, exploration = turns.take()
            reporter.hand_over(actor.act(policy, exploration), policy.version)
        except Interrupted:
            continue
        except (Stale, Unusable) as cause:
            if isinstance(cause, Unusable):
                throttle.warn("action", f"the episode was ended by {cause}; {cause.advice}")
                if link.hello.real_time or safety.attached:
                    safety.stop(str(cause))
            actor.reset()
            reporter.abandon_episodes(by_person=isinstance(cause, Stale) and safety.held_by_person)
