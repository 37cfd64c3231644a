"""Who offers a service, and whom a command may reach. Nodes can share a name, even between two people's robots."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from rcl_interfaces.srv import SetParametersAtomically
from std_srvs.srv import Trigger

from ros_offpolicy.core import wire
from ros_offpolicy.core.hosts import has_ended, host_id
from ros_offpolicy.ros.distributions import is_served
from ros_offpolicy.ros.services import outcome


class Address(NamedTuple):
    name: str
    process: str
    """The hidden name of one process that commands a robot. Empty for the plain name."""
    guard: str
    action: str
    path: str

    @property
    def kind(self) -> Any:
        return SetParametersAtomically if self.action == "correct" else Trigger

    @property
    def host(self) -> str:
        """Empty for a node of an older release."""
        return self.process.removeprefix("/_commander_")[:-8]

    def has_ended(self) -> bool:
        """A killed process stays in the graph for 20 s. Only on this host can that be told from a frozen one."""
        return self.host == host_id() and has_ended(self.process.removeprefix("/_commander_"))


def discover(node: Any, namespace: str, action: str = "[a-z_]+") -> list[Address]:
    pattern = re.compile(rf"/{namespace}(?:/([a-zA-Z]\w*))?(/_commander_\w+)?(/guard_\w+)?/({action})")
    matches = (pattern.fullmatch(path) for path, _ in node.get_service_names_and_types())
    found = [Address._make((*match.groups(""), match[0])) for match in matches if match and is_served(node, match[0])]
    return [a for a in found if (a.process or (a.name and not a.guard)) and not a.has_ended()]


def stop_outcome(answers: list[tuple[Address, Any]]) -> str:
    """`done`, or why a robot's stop is not confirmed, from each address's answer or None.

    A guard's word is not enough, since an environment may also command past it.
    """
    said = {address: outcome(answer) for address, answer in [pair for pair in answers if pair[0].process] or answers}
    guards = [words == "done" for address, words in said.items() if address.guard]
    frozen = {a.process for a in said} - {a.process for a in said if not a.guard}  # only its guard is discovered
    unseen = "no answer" * bool(frozen)
    why = next((words for words in said.values() if words != "done"), unseen if said else "it was not reached")
    return why + ", though its guard has sent the stop" * (bool(guards) and all(guards)) if why else "done"


def reachable(
    found: Iterable[Address], action: str, named: Collection[str], learner: wire.Status | None
) -> dict[str, list[Address] | str]:
    """For an action that may start motion: each name's addresses, or why it is left alone.

    It reaches this host's robots, those of this host's learner, and those that are named.
    """
    found = [address for address in found if not address.guard]
    members = learner.robots if learner and learner.host_id == host_id() else {}
    reached: dict[str, list[Address] | str] = {}
    for name in sorted({address.name for address in found if address.action == action}):
        offered = [address for address in found if (address.name, address.action) == (name, action)]
        hidden = [address for address in offered if address.host]
        if not any(address.name == name and address.action == "stop" for address in found):
            reached[name] = offered  # the learner, or a simulator that commands nothing
        elif local := [address for address in hidden if address.host == host_id()]:
            reached[name] = local
        elif not hidden:
            reached[name] = "it is of an older release; upgrade this node"
        elif name not in named and not (name in members and members[name].connected):
            reached[name] = "it is on another host; give its name to reach it"
        elif len({address.host for address in hidden}) > 1:
            reached[name] = "several other hosts have a robot of that name; give each run its own namespace"
        else:
            reached[name] = hidden
    return reached
