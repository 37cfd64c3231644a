"""Starting rclpy, with all that differs between Humble, Jazzy and Kilted."""

import importlib
import importlib.metadata
import os
import uuid
import zlib
from collections.abc import Callable
from typing import Any

import rclpy
from rclpy.signals import SignalHandlerOptions

from ros_offpolicy.core.files import ros_home, write_atomically
from ros_offpolicy.core.log import log

_RCLPY = int(importlib.metadata.version("rclpy").split(".")[0])
_HUMBLE, _FAST_DDS_3 = _RCLPY < 4, _RCLPY >= 8
_EVENTS = importlib.import_module("rclpy.qos_event" if _HUMBLE else "rclpy.event_handler")
_RANGE, _HUMBLES_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY"
_PEERS = ("ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS", "CYCLONEDDS_URI")
_PROFILES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_UNPROBED = range(32, 160)
"""On localhost, each process takes the first free participant id and probes only the ids below these."""
_CYCLONE = (
    "<CycloneDDS><Domain><Discovery><MaxAutoParticipantIndex>119</MaxAutoParticipantIndex></Discovery></Domain>"
    "</CycloneDDS>"
)
"""Without multicast, Cyclone DDS has room for only ten processes on a host."""
_participant: list[Any] = []
_in_crowd: list[bool] = []


def start_ros(arguments: list[str] | None = None, crowd: bool = False) -> None:
    """Initialise rclpy once. It gets no signal handlers, because a stop command must still go out after SIGINT.

    Discovery costs the square of the processes that see each other. On localhost, those in a `crowd` therefore take
    ids that their like do not probe. They still find the learner, drivers and tools, which have the low ids.
    """
    if rclpy.ok():
        return
    users = any(os.environ.get(name) for name in _PROFILES) or os.path.exists("DEFAULT_FASTDDS_PROFILES.xml")
    if not (users or discovery_variables()) or (_HUMBLE and discovery_variables() == {_RANGE: "LOCALHOST"}):
        os.environ.update({_HUMBLES_RANGE: "1"} if _HUMBLE else {_RANGE: "LOCALHOST"})
    if stays_on_this_host():
        os.environ["CYCLONEDDS_URI"] = _CYCLONE
    if not users:
        os.environ.update(_profile(crowd, probing=not crowd))
        _in_crowd[:] = [True] * crowd
    rclpy.init(args=arguments or [], signal_handler_options=SignalHandlerOptions.NO)
    _keep_participant()


def _keep_participant() -> None:
    """DDS deletes it with the last node, which can hang: see `core/exiting.py`. So one empty, hidden node stays."""
    name = f"_ros_offpolicy_{uuid.uuid4().hex[:8]}"
    node = rclpy.create_node(name, use_global_arguments=False, enable_rosout=False, start_parameter_services=False)
    _participant[:] = [node.handle]
    node.handle.__enter__()  # in use, so only its publishers and services go
    node.destroy_node()


def discovery_variables() -> dict[str, str]:
    names = (_RANGE, _HUMBLES_RANGE, *_PEERS)
    return {name: os.environ[name] for name in names if os.environ.get(name) not in (None, "", _CYCLONE)}


def stays_on_this_host() -> bool:
    """Only if that is known. Zenoh ignores the discovery range, and a user's own profile may name peers."""
    given = discovery_variables()
    middleware = os.environ.get("RMW_IMPLEMENTATION") or rclpy.get_rmw_implementation_identifier()
    local = (given.get(_RANGE) == "LOCALHOST" and not _HUMBLE) or given.get(_HUMBLES_RANGE) == "1"
    obeys = middleware.startswith(("rmw_fastrtps", "rmw_cyclonedds")) and not _users_profile()
    return local and obeys and given.keys().isdisjoint(_PEERS)


def _users_profile() -> bool:
    ours = str(ros_home() / "fastdds_")
    given = (os.environ.get(name) for name in _PROFILES)
    return any(path and not path.startswith(ours) for path in given) or os.path.exists("DEFAULT_FASTDDS_PROFILES.xml")


def reset_profile() -> None:
    """For children, once a node has read it: a simulator that inherited the crowd's would never find its robot."""
    if os.environ.get(_PROFILES[_FAST_DDS_3], "").startswith(str(ros_home() / "fastdds_")):
        os.environ.update(_profile(crowd=False, probing=True))


def profile_for_guard() -> dict[str, str]:
    """In a crowd it leaves the low ids to drivers, but still looks for everyone: its robot may be in its own parent."""
    return _profile(crowd=True, probing=True) if _in_crowd else {}


def _profile(crowd: bool, probing: bool) -> dict[str, str]:
    """The variable that chooses it."""
    profile = _fast_dds_profile(crowd, probing).encode()
    path = ros_home() / f"fastdds_{zlib.crc32(profile):08x}.xml"
    if not path.exists():
        write_atomically(path, profile)
    return {_PROFILES[_FAST_DDS_3]: str(path)}


def _fast_dds_profile(crowd: bool, probing: bool) -> str:
    """By default a lost packet is repaired only after up to 3 s. A new process, such as `control stop`, often finds a
    node only by its next announcement, which by default takes as long.

    Fast DDS 3 would also ask peers to describe their types. If one is killed before it answers, live nodes can stay
    undiscovered.

    Nodes listen on UDP alone. Fast DDS condemns a shared-memory port whose listener gets no CPU for a second, and
    sometimes fails to make a new one, which leaves the node deaf for good.
    """
    period = "heartbeat_period" if _FAST_DDS_3 else "heartbeatPeriod"
    local = os.environ.get(_RANGE) == "LOCALHOST" and not _HUMBLE
    first = 7410 + 250 * int(os.environ.get("ROS_DOMAIN_ID") or 0)
    ports = [first + 2 * i for i in _UNPROBED if first + 2 * i < 2**16]
    own_id = builtin = listening = ""
    if local or not os.environ.get("FASTDDS_BUILTIN_TRANSPORTS"):  # under LOCALHOST, ROS ignores that variable
        listening = "<defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>"
    if local and crowd:
        own_id = f"<participantID>{_UNPROBED.start}</participantID>"
        builtin = f"<mutation_tries>{len(ports)}</mutation_tries>"
    if local and probing:
        locator = "<locator><udpv4><address>127.0.0.1</address><port>{}</port></udpv4></locator>"
        builtin += f"<initialPeersList>{''.join(map(locator.format, ports))}</initialPeersList>"
    announcing = "<sec>1</sec><nanosec>0</nanosec>" if crowd else "<sec>0</sec><nanosec>500000000</nanosec>"
    builtin += f"<discovery_config><leaseAnnouncement>{announcing}</leaseAnnouncement></discovery_config>"
    return f"""<profiles xmlns="http://www.eprosima.com">
      <participant profile_name="ros_offpolicy" is_default_profile="true">
        <rtps>
          {listening}{own_id}<builtin>{builtin}</builtin>
          <propertiesPolicy><properties>
            <property><name>fastdds.type_propagation</name><value>registration_only</value></property>
          </properties></propertiesPolicy>
        </rtps>
      </participant>
      <data_writer profile_name="ros_offpolicy_writer" is_default_profile="true">
        <times><{period}><sec>0</sec><nanosec>100000000</nanosec></{period}></times>
      </data_writer>
    </profiles>"""


def no_qos_events(side: str = "Subscription") -> Any:
    """In place of rclpy's default handlers, which warn of a mismatch and each slow the executor down."""
    return getattr(_EVENTS, f"{side}EventCallbacks")(use_default_callbacks=False)


def count_lost(node: Any, kind: Any, topic: str, callback: Any, qos: Any, lost: Callable[[int], None]) -> None:
    """Subscribe, and tell `lost` of messages that never arrived, if the middleware can."""
    events = no_qos_events()
    events.message_lost = lambda status: lost(status.total_count_change)
    try:
        node.create_subscription(kind, topic, callback, qos, event_callbacks=events)
    except _EVENTS.UnsupportedEventTypeError:
        node.create_subscription(kind, topic, callback, qos, event_callbacks=no_qos_events())


def refuse_invalid_transitions(node: Any) -> None:
    """Asked for a lifecycle transition that is not valid now, rclpy raises out of its executor."""
    service = next(service for service in node.services if service.srv_name.endswith("/change_state"))
    change = service.callback

    def answer(request: Any, response: Any) -> Any:
        try:
            return change(request, response)
        except RuntimeError as error:
            log.warning(f"refused a lifecycle transition: {str(error).splitlines()[0]}")
            response.success = False
            return response

    service.callback = answer


def is_served(node: Any, service: str) -> bool:
    """The graph also lists a service that has only clients, such as those of a console whose robot has ended."""
    if not hasattr(node, "count_services"):  # before Jazzy; this is the DDS topic of its replies
        return bool(node.get_publishers_info_by_topic(f"rr{service}Reply", no_mangle=True))
    return bool(node.count_services(service))


def with_sender(callback: Callable[[Any, bytes | None], object]) -> Callable[..., object]:
    """A subscription's callback that is also told the publisher's id. Before Kilted, that is None."""
    if _HUMBLE:
        return lambda message: callback(message, None)
    return lambda message, info: callback(message, (info.get("publisher_gid") or {}).get("data"))
