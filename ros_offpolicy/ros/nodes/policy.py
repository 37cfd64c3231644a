"""The policy node: a lifecycle node that drives a robot with a trained policy."""

import dataclasses
import os
import threading
from pathlib import Path
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.log import Throttle, log
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import FOLLOW, Settings
from ros_offpolicy.core.signals import Signals
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.attempts import Attempts
from ros_offpolicy.robot.deployment import Deployment, deployed, lift_time_limits
from ros_offpolicy.robot.make_env import is_real_time, make_agents
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import AN_ATTEMPT, SUCCESS, Safety
from ros_offpolicy.ros import parameters, rosout, services, topics
from ros_offpolicy.ros.distributions import refuse_invalid_transitions
from ros_offpolicy.ros.sharing import share_ros
from ros_offpolicy.ros.spinner import Spinner

_DONE = TransitionCallbackReturn.SUCCESS


class PolicyNode(LifecycleNode):
    def __init__(self, settings: Settings) -> None:
        super().__init__("policy", namespace=settings.namespace)
        self._settings, self._options = settings, settings.options(settings.robot)
        self._safety = safety = Safety()
        marked_by_hand = settings.env_kwargs_of(settings.robot).get("success") == "manual"
        self._attempts = attempts = Attempts(safety, marked_by_hand) if settings.attempts else None
        self._deployment = attempts or Deployment(safety, settings.stop_when_done)
        self._recording: Any = None
        self._source = settings.policy or ""
        self._name = f"/{settings.namespace}/policy"
        self._newest: wire.PolicyMessage | None = None
        self._followed: wire.PolicyMessage | None = None
        """The latest that was taken from a learner. No other run's replaces it."""
        self._choosing = threading.Lock()
        """Files are loaded on another thread than the learner's policies."""
        self._failure: Exception | None = None
        self._throttle = Throttle()
        self._diagnostics = services.Diagnostics(self)
        safety.armed = self._autostart = self._active = False
        rosout.log_through(self, settings)
        refuse_invalid_transitions(self)
        parameters.Live(self, lambda _, source: self._load(source)).declare({"policy": self._source})
        parameters.declare(self, settings)
        actions: services.Actions = {"arm": self._arm, "disarm": self._disarm}
        if attempts:
            actions |= services.of_episodes(safety) | {"cancel": attempts.cancel}
            for prefix in (services.hidden_prefix(self._name, safety), self._name):
                services.offer_slow(self, f"{prefix}/attempt", attempts.request)
        services.offer_safety(self, self._name, safety, actions)
        safety.commands["arm"] = self._arm
        self._send_status = topics.Sender(self, settings.namespace, topics.POLICY_NODES)
        services.watch_emergency_stop(self, f"/{settings.namespace}/emergency_stop", safety)
        topics.policies("passed" if self._options.gated else "newest").subscribe(
            self, settings.namespace, self._on_policy
        )
        self.create_timer(1.0, self._report)
        self.create_timer(wire.HEARTBEAT, self._publish_status)

    def run(self, signals: Signals) -> None:
        signals.on_stop(self._safety.close)
        self.trigger_configure()
        if self._failure:
            raise self._failure
        if self._autostart:
            self.trigger_activate()
        spinner = Spinner(self, self._safety.close)
        for service in self.services:
            if "/set_parameters" in service.srv_name:  # loading a policy must keep no stop waiting
                spinner.answer_aside(service)
        try:
            self._deployment.run()
        finally:
            self._safety.close()
            error = spinner.error  # an environment's `close()` may shut rclpy down, which is no fault by now
            self._release_robot()
            spinner.drain()  # an attempt's last answer
            spinner.close()
            if self._recording:
                self._recording.close()
        if error:
            raise error

    def on_configure(self, state: Any) -> Any:
        place = dataclasses.replace(deployed(self._settings, self._safety), name=self._name)
        share_ros()
        try:
            agents = make_agents(self._settings, self._settings.robot, place)
            real_time = is_real_time(self._settings, self._settings.robot, self._safety)
            self._deployment.actor = Actor(agents, self._safety, self._settings.seed, real_time)
            self._policies = Policies(self._settings, agents, self._safety)
            if self._settings.dry_run and not self._safety.attached:
                raise SettingsError(
                    "dry_run needs a ROS environment: any other cannot be observed without being commanded"
                )
            self._use(self._source)
            self._safety.claim()
            if self._attempts:
                self._prepare_attempts(self._attempts, agents)
        except Failure as error:
            if self._deployment.steps or self._failure or self._safety.waiting_for:
                log.error(str(error))  # asked for by a service call; at the start, `run` ends with it
            self._failure = error
            self._release_robot()
            return TransitionCallbackReturn.FAILURE
        if not self._attempts:
            lift_time_limits(agents.env)
        self._deployment.may_reset = not (self._safety.attached or self._options.real_time)
        self._autostart = bool(
            self._options.autostart or min((ros.autostart for ros in self._safety.attached), default=0)
        )
        return _DONE

    def on_activate(self, state: Any) -> Any:
        self._active = True
        self._safety.arm()
        return _DONE

    def on_deactivate(self, state: Any) -> Any:
        self._active = False
        self._safety.disarm()
        return _DONE

    def on_cleanup(self, state: Any) -> Any:
        self._release_robot()
        return _DONE

    def on_shutdown(self, state: Any) -> Any:
        self._safety.close()
        return _DONE

    def _prepare_attempts(self, attempts: Attempts, agents: Any) -> None:
        if agents.count > 1:
            raise SettingsError("attempts need a single environment, not a vector of them")
        if self._settings.record_dir and not self._recording:
            from ros_offpolicy.data.recording import Recording

            self._recording = Recording(self._settings, agents.spaces)
            attempts.store = self._recording.add

    def _arm(self) -> None:
        if self._deployment.actor is None:
            raise ValueError("the node is not configured")
        if not self._active:
            self.trigger_activate()
        self._safety.arm()  # its guard may have disarmed it first

    def _disarm(self) -> None:
        if self._active:
            self.trigger_deactivate()

    def _release_robot(self) -> None:
        with self._deployment.busy:
            actor, self._deployment.actor, self._deployment.policy = self._deployment.actor, None, None
            if actor:
                actor.agents.env.close()
            self._safety.detach()

    def _load(self, source: Any) -> None:
        """Whoever asks for the learner's policy by hand means the learner that is running now."""
        if source == FOLLOW:
            self._followed = self._newest
        self._use(source)

    def _use(self, source: Any) -> None:
        """Change the policy. If the new one is refused, the old one stays."""
        if not self._deployment.actor:  # `on_configure` will load it
            self._source = source if source in (FOLLOW, self._settings.policy) else policy_file(str(source))
            return
        named = source == self._settings.policy  # any other came over the network
        policy = None if source == FOLLOW else self._policies.load(str(source), may_import=named)
        with self._choosing:
            if policy:
                self._deployment.policy = policy
            self._source = source
        if policy:
            log.info(f"the policy is {source}")
            if (pinned := self._settings.pinned_policy) and Path(source).name == "policy.onnx":
                log.warning(f"that is its run's newest policy; the run is pinned to policies/{pinned}.onnx")
        elif self._followed:
            self._follow(self._followed)

    def _adopt(self, policy: Policy) -> None:
        if self._deployment.actor:
            self._deployment.policy = self._policies.attach(policy)

    def _on_policy(self, payload: bytes) -> None:
        try:
            self._newest = newest = wire.decode(wire.PolicyMessage, payload)
        except wire.WireError as error:
            self._throttle.warn("policy", f"ignored a policy: {error}")
            return
        if self._source == FOLLOW and self._other_run():
            self._throttle.warn("run", self._other_run()[0])
        elif self._source == FOLLOW:
            self._follow(newest)

    def _follow(self, message: wire.PolicyMessage) -> None:
        try:
            policy = Policy(message.model, "the learner's policy")
            with self._choosing:
                if self._source == FOLLOW:
                    self._adopt(policy)
                    self._followed = message
        except SettingsError as error:
            self._throttle.warn("policy", f"ignored a policy: {error}")

    def _other_run(self) -> list[str]:
        followed, newest = self._followed, self._newest
        if self._source != FOLLOW or not followed or not newest or followed.run == newest.run:
            return []
        return [
            f"the learner in this namespace now belongs to another run; keeping policy {followed.version} of the run "
            f"that was followed. To follow the new one: ros-offpolicy control load {FOLLOW}"
        ]

    def _publish_status(self) -> None:
        safety, policy = self._safety, self._deployment.policy
        status = wire.PolicyNodeStatus(
            id=safety.id,
            host=os.uname().nodename,
            policy=str(self._source),
            version=policy.version if policy else 0,
            steps=self._deployment.steps,
            dry_run=self._settings.dry_run,
            waiting_for=safety.waiting_for,
            control=safety.in_control(),
            views=safety.changed_views(),
            warnings=safety.warnings() + self._other_run(),
        )
        self._send_status(wire.encode(status))

    def _report(self) -> None:
        safety, deployment = self._safety, self._deployment
        level = services.ERROR if safety.stop_reason else services.WARN if safety.waiting_for else services.OK
        if safety.stop_reason == SUCCESS or (safety.waiting_for == AN_ATTEMPT and not safety.stop_reason):
            level = services.OK
        dry_run = self._settings.dry_run and not safety.waiting_for
        message = "dry run" if dry_run else wire.doing(safety.waiting_for, safety.in_control())
        values = {"policy": self._source, "version": deployment.policy and deployment.policy.version}
        self._diagnostics.publish(
            {"policy": (level, message, values | {"steps": deployment.steps, "action": deployment.action})}
        )
        if message == "dry run":
            log.info(f"dry run: the action would be {deployment.action}")
