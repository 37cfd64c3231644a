"""The `reset` block: putting a robot or its simulator back at a start."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, PositiveFloat, model_validator

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.imports import resolve
from ros_offpolicy.core.model import Model
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.ros.env.connection import Connection
from ros_offpolicy.task import fields
from ros_offpolicy.task.act.actuator import Actuator
from ros_offpolicy.task.act.homing import Homing

if TYPE_CHECKING:
    from ros_offpolicy.ros.env.base import RosEnv


class ResetSpec(Model):
    home: list[float] | None = Field(
        None, description="First, move straight here: one position for each number of the action."
    )
    speed: PositiveFloat | list[PositiveFloat] | None = Field(
        None, description="Of that move, each second. Required with `home`."
    )
    tolerance: PositiveFloat | list[PositiveFloat] = Field(0.02, description="How near to `home` counts as there.")
    service: str | None = Field(None, description="Then, call this service.")
    type: str | None = Field(None, description="Its type. By default, whichever the service is listed with.")
    request: dict[str, Any] = Field(
        default_factory=dict, description="Fields of its request, by path, such as `world_control.reset.all: true`."
    )
    function: str | None = Field(None, description="Then, call `module:function` with the environment, a `RosEnv`.")
    then: Literal["manual"] | None = Field(
        None, description="Last, wait for a person. So does a `reset` with none of these."
    )
    timeout: float = Field(30.0, gt=0, description="Seconds for the move, and for the service.")

    @model_validator(mode="after")
    def _for_a_service(self) -> "ResetSpec":
        if self.request and not self.service:
            raise ValueError("`request` needs a `service`")
        if bool(self.home) != bool(self.speed):
            raise ValueError("`home` and `speed` go together")
        return self


class Reset:
    def __init__(self, spec: ResetSpec, actuators: list[Actuator], fastest: Any) -> None:
        """`fastest` is the speed that `max_action_change` allows an absolute position."""
        self._spec = spec
        self._homing = spec.home and Homing(actuators, spec.home, spec.speed, spec.tolerance, spec.timeout, fastest)

    def connect(self, ros: Connection) -> None:
        """Never in deployment, which need not have the function or the service's type."""
        spec, self._ros, self._stops = self._spec, ros, ros.safety.stops
        self._function = spec.function and resolve(spec.function, "reset.function")
        self._prepared = self._prepare(spec.type) if spec.type else None
        if spec.service:
            self._name = ros.node.resolve_service_name(spec.service)
            ros.needed_services.append(self._name)

    def __call__(self, env: "RosEnv") -> None:
        spec = self._spec
        stops = self._go_home(env, self._homing) if self._homing else 0
        if spec.service:
            self._call()
        if self._function:
            self._function(env)
        if spec.then or not (spec.home or spec.service or spec.function):
            env.wait_for_manual_reset()
        self._stops = stops

    def _go_home(self, env: "RosEnv", homing: Homing) -> int:
        ros = self._ros
        env._wait_for_robot()
        if (stops := ros.safety.stops) != self._stops:  # hands may be in the cell
            env.wait_for_manual_reset("leave to move home")
            env._wait_for_robot()
        self._stops, ros.watching = -1, True  # so that a reset which is interrupted asks too
        homing(ros, 1 / env.rate)
        ros.watching = False
        return stops

    def _call(self) -> None:
        ros, name, timeout = self._ros, self._name, self._spec.timeout
        if not (self._prepared or ros.wait(lambda: ros.service_types(name), timeout)):
            raise Failure(
                f"the service {name} did not appear within {timeout:g} s. If it is there, give reset.type: "
                "with a Discovery Server, services are not listed"
            )
        self._prepared = self._prepared or self._prepare(ros.service_types(name)[0])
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
