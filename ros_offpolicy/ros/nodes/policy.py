"""The policy node: a lifecycle node that drives a robot with a trained policy."""

from collections import deque
from pathlib import Path
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.settings import FOLLOW, Settings
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.robot.deployment import Deployment, lift_time_limits
from ros_offpolicy.robot.making import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.policy import Policy
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.ros import parameters, rosout, services, topics
from ros_offpolicy.ros.spinner import Spinner

_DONE = TransitionCallbackReturn.SUCCESS


class PolicyNode(LifecycleNode):
    def __init__(self, settings: Settings) -> None:
        super().__init__("policy", namespace=settings.namespace)
        self._settings, self._options = settings, settings.options(settings.robot)
        self._safety = safety = Safety()
        self._deployment = Deployment(safety)
        self._source = settings.policy or ""
        self._followed: deque[bytes] = deque(maxlen=1)
        self._failure: Exception | None = None
        self._throttle = Throttle()
        self._diagnostics = services.Diagnostics(self)
        safety.armed = self._autostart = False
        rosout.log_through(self, settings)
        parameters.Live(self, lambda _, source: self._use(source)).declare({"policy": self._source})
        parameters.declare(self, settings)
        actions = services.safety_actions(safety) | {"arm": self._arm, "disarm": self._disarm}
        del actions["confirm_reset"]
        services.offer(self, f"/{settings.namespace}/policy", actions)
        services.watch_emergency_stop(self, f"/{settings.namespace}/emergency_stop", safety)
        topics.policies("passed" if self._options.gated else "newest").subscribe(
            self, settings.namespace, self._on_policy
        )
        self.create_timer(1.0, self._report)

    def run(self, signals: Signals) -> None:
        signals.on_stop(self._safety.close)
        self.trigger_configure()
        if self._failure:
            raise self._failure
        if self._autostart:
            self.trigger_activate()
        spinner = Spinner(self, self._safety.close)
        try:
            self._deployment.run()
        finally:
            self._safety.close()
            self._release_robot()
            spinner.close()
        if spinner.error:
            raise spinner.error

    def on_configure(self, state: Any) -> Any:
        place = Placement(self._safety, "/", deploying=True, dry_run=self._settings.dry_run)
        try:
            self._deployment.agents = agents = make_agents(self._settings, self._settings.robot, place)
            if self._settings.dry_run and not place.talks_to_ros:
                raise SettingsError(
                    "dry_run needs a ROS environment: any other cannot be observed without being commanded"
                )
            self._use(self._source)
        except Failure as error:
            if self._deployment.steps or self._failure or self._safety.waiting_for:
                log.error(str(error))  # asked for by a service call; at the start, `run` ends with it
            self._failure = error
            self._release_robot()
            return TransitionCallbackReturn.FAILURE
        lift_time_limits(agents.env)
        self._deployment.may_reset = not (place.talks_to_ros or self._options.real_time)
        self._autostart = bool(place.autostart or self._options.autostart)
        return _DONE

    def on_activate(self, state: Any) -> Any:
        self._safety.arm()
        return _DONE

    def on_deactivate(self, state: Any) -> Any:
        self._safety.disarm()
        return _DONE

    def on_cleanup(self, state: Any) -> Any:
        self._release_robot()
        return _DONE

    def on_shutdown(self, state: Any) -> Any:
        self._safety.close()
        return _DONE

    def _arm(self) -> None:
        if self._deployment.agents is None:
            raise ValueError("the node is not configured")
        if not self._safety.armed:
            self.trigger_activate()

    def _disarm(self) -> None:
        if self._safety.armed:
            self.trigger_deactivate()

    def _release_robot(self) -> None:
        with self._deployment.busy:
            agents, self._deployment.agents, self._deployment.policy = self._deployment.agents, None, None
            if agents:
                agents.env.close()

    def _use(self, source: Any) -> None:
        """Change the policy. If the new one is refused, the old one stays."""
        if source != FOLLOW:
            self._adopt(Policy.load(str(source)))
            log.info(f"the policy is {source}")
            if (pinned := self._settings.pinned_policy) and Path(source).name == "policy.onnx":
                log.warning(f"that is its run's newest policy; the run is pinned to policies/{pinned}.onnx")
        self._source = source
        if source == FOLLOW and self._followed:
            self._on_policy(self._followed[0])

    def _adopt(self, policy: Policy) -> None:
        if self._deployment.agents:
            policy.require_fit(self._deployment.agents.spaces)
            self._deployment.policy = policy

    def _on_policy(self, payload: bytes) -> None:
        self._followed.append(payload)
        if self._source == FOLLOW:
            try:
                self._adopt(Policy(wire.decode(wire.PolicyMessage, payload).model, "the learner's policy"))
            except (wire.WireError, SettingsError) as error:
                self._throttle.warn("policy", f"ignored a policy: {error}")

    def _report(self) -> None:
        safety, deployment = self._safety, self._deployment
        level = services.ERROR if safety.stop_reason else services.WARN if safety.waiting_for else services.OK
        doing = "dry run" if self._settings.dry_run else "acting"
        message = f"waiting for {safety.waiting_for}" if safety.waiting_for else doing
        values = {"policy": self._source, "version": deployment.policy and deployment.policy.version}
        self._diagnostics.publish(
            {"policy": (level, message, values | {"steps": deployment.steps, "action": deployment.action})}
        )
        if message == "dry run":
            log.info(f"dry run: the action would be {deployment.action}")
