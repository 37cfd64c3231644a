"""The process's DDS participant."""

import contextlib
import os
import re
from pathlib import Path

from ros_offpolicy.ros.control.remote import Remote

from support.processes import wait_until


def participant_of_a_passing_node():
    with contextlib.closing(Remote("unused")) as remote:

        def own():
            found = remote.node.get_publishers_info_by_topic("/parameter_events")
            return [info for info in found if info.node_name == remote.node.get_name()]

        return list(wait_until(own)[0].endpoint_gid)[:12]


def test_it_outlives_the_nodes():
    assert participant_of_a_passing_node() == participant_of_a_passing_node()


def test_it_listens_on_no_shared_memory_port():
    with contextlib.closing(Remote("unused")):
        # The listener of a port holds a lock on a file whose name ends in _el, or _sl if it shares the port.
        held = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    assert not [path for path in held if re.search(r"_port\d+_[es]l", path)]
