"""The environment node: one robot in training. The main thread acts, one delivers, and one serves callbacks."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

import rclpy

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.robot.courier import Courier
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.loop import collect
from ros_offpolicy.robot.make_env import attach_base, is_real_time, make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.reporter import Reporter
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.ros import parameters, rosout, services, topics
from ros_offpolicy.ros.distributions import reset_profile
from ros_offpolicy.ros.sharing import share_ros
from ros_offpolicy.ros.spinner import Spinner

_ACTION_SECONDS = 10.0


def run_robot(
    settings: Settings,
    name: str,
    run: str,
    signals: Signals,
    on_node: Callable[[], None],
    announce: Callable[[bool], None],
) -> None:
    """`on_node` is called once the ROS node exists. `announce` is told whether the robot is real-time, once known."""
    namespace, options = settings.namespace, settings.options(name)
    node = rclpy.create_node(name, namespace=namespace)
    reset_profile()
    rosout.log_through(node, settings)
    parameters.declare(node, settings)
    on_node()
    safety = Safety()
    # An environment may block for ever. By this time it has been halted, and its transitions delivered.
    deadline = threading.Timer(_ACTION_SECONDS, _abandon, [name])
    deadline.daemon = True

    def give_up() -> None:
        with contextlib.suppress(RuntimeError):  # it runs already
            deadline.start()

    signals.on_stop(give_up)
    signals.on_stop(safety.close)
    if signals.stopped.is_set():
        return

    prefix = f"/{namespace}/{name}"
    share_ros()
    agents = make_agents(
        settings, name, Placement(safety, prefix, prefix, demonstrating=options.role == "demonstrator")
    )
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(safety.detach)
        cleanup.callback(agents.env.close)
        if options.role == "evaluator" and agents.count > 1:
            raise SettingsError(f"{name} is an evaluator, which needs a single environment, not a vector of them")
        base = attach_base(settings, agents, safety)
        safety.claim()
        real_time = is_real_time(settings, name, safety)
        announce(real_time)
        hello = wire.Hello(spaces=agents.spaces.describe(), real_time=real_time, role=options.role, gated=options.gated)
        send = topics.Sender(node, namespace, topics.TRANSITIONS)
        link = Link(settings, name, hello, send, time.monotonic, run)
        reporter = Reporter(agents, link, safety.marks if safety.attached else None)

        topics.policies(link.channel).subscribe(node, namespace, link.receive_policy)
        topics.replies(name).subscribe(node, namespace, link.receive_reply)
        actions: services.Actions = {
            "pause": safety.pause,
            "resume": safety.resume,
            "discard": lambda: reporter.correct("discard"),
            "discard_last": lambda: reporter.correct("discard_last"),
        }
        safety.correct = reporter.correct
        if real_time or safety.attached:
            services.offer_safety(node, prefix, safety, actions | services.of_episodes(safety))
            services.watch_emergency_stop(node, f"/{namespace}/emergency_stop", safety)
        else:
            services.offer(node, prefix, actions)
            services.offer_corrections(node, prefix, safety)

        spinner = Spinner(node, safety.close)
        cleanup.callback(spinner.close)
        cleanup.callback(send.flush)
        courier = Courier(link, safety, give_up)
        cleanup.callback(courier.finish)
        signals.on_stop(courier.hurry)
        cleanup.callback(deadline.cancel)
        cleanup.callback(safety.close)
        collect(settings, agents, link, reporter, safety, base)
    if error := courier.error or spinner.error:
        raise error


def _abandon(name: str) -> None:
    log.warning(f"the environment of {name} has not returned; leaving without it")
    os._exit(0)
