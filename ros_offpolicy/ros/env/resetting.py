"""The `reset` block: putting a robot or its simulator back at a start."""

from typing import TYPE_CHECKING, Any

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.actuator import Driver
from ros_offpolicy.task.act.homing import Homing
from ros_offpolicy.task.task import Task

if TYPE_CHECKING:
    from ros_offpolicy.ros.env.base import RosEnv


class Reset:
    """An attempt goes `only_home`, and its caller has asked for that move. The rest of a reset is for training."""

    def __init__(self, ros: Connection, task: Task, driver: Driver, only_home: bool = False) -> None:
        spec = task.spec.reset
        assert spec
        spec = spec.model_copy(update=dict.fromkeys(("service", "type", "function", "then"))) if only_home else spec
        self._asks = not only_home
        self._ros, self._spec, self._task, self._driver, self._stops = ros, spec, task, driver, ros.safety.stops
        self._function = spec.function and resolve(spec.function, "reset.function")
        self._prepared = self._prepare(spec.type) if spec.type else None
        if spec.service:
            self._name = ros.node.resolve_service_name(spec.service)
            ros.wiring.needed_services.append(self._name)

    def __call__(self, env: "RosEnv") -> None:
        spec = self._spec
        stops = self._go_home(env, self._task.homing) if self._task.homing else 0
        if spec.service:
            self._call()
        if self._function:
            self._function(env)
        if spec.then or not (spec.home or spec.service or spec.function):
            env.wait_for_manual_reset()
        self._stops = stops

    def _go_home(self, env: "RosEnv", homing: Homing) -> int:
        ros = self._ros
        ros.wait_for_robot()
        if (stops := ros.safety.stops) != self._stops and self._asks:  # hands may be in the cell
            env.wait_for_manual_reset("confirmation before moving home")
            ros.wait_for_robot()
        self._stops, ros.watching = -1, True  # so that a reset which is interrupted asks too
        moves = homing.moves(self._driver, ros.time.now)
        while True:
            ros.wait(homing.fresh)
            ros.require_robot()
            with ros.safety.latching():
                if (commands := next(moves, None)) is None:
                    break
            self._task.actuator.send(commands, self._driver)
            env.sleep(1 / env.rate)
        self._driver.halt()
        ros.watching = False
        return stops

    def _call(self) -> None:
        ros, name, timeout = self._ros, self._name, self._spec.timeout
        if not (self._prepared or ros.wait(lambda: ros.wiring.service_types(name), timeout)):
            raise Failure(
                f"the service {name} did not appear within {timeout:g} s. If it is there, give reset.type: "
                "with a Discovery Server, services are not listed"
            )
        self._prepared = self._prepared or self._prepare(ros.wiring.service_types(name)[0])
        response = ros.call(name, *self._prepared, timeout)
        if not getattr(response, "success", True):
            raise Failure(f"the service {name} could not reset: {getattr(response, 'message', '')}")

    def _prepare(self, type_name: str) -> tuple[Any, Any]:
        kind = fields.interface_type(type_name, "srv")
        request = kind.Request()
        for path, value in flatten(self._spec.request).items():
            try:
                fields.write(request, path, value)
            except (SettingsError, AssertionError, TypeError, ValueError, IndexError, OverflowError) as error:
                raise SettingsError(f"reset.request: cannot set {path} to {value!r}: {error}") from error
        return kind, request
