"""The `reset` block: putting a robot or its simulator back at a start."""

from typing import Any

from pydantic import Field, model_validator

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.model import Model
from ros_offpolicy.core.settings import flatten
from ros_offpolicy.ros import fields
from ros_offpolicy.ros.env.connection import Connection


class ResetSpec(Model):
    service: str | None = Field(None, description="The service that resets. Without one, a person does.")
    type: str | None = Field(None, description="Its type. By default, whichever the service is listed with.")
    request: dict[str, Any] = Field(
        default_factory=dict, description="Fields of its request, by path, such as `world_control.reset.all: true`."
    )
    timeout: float = Field(30.0, gt=0, description="Seconds to wait for it.")

    @model_validator(mode="after")
    def _for_a_service(self) -> "ResetSpec":
        if self.request and not self.service:
            raise ValueError("`request` needs a `service`")
        return self


class Reset:
    """Calls the service."""

    def __init__(self, spec: ResetSpec, ros: Connection) -> None:
        self._spec, self._ros, self._name = spec, ros, ros.node.resolve_service_name(spec.service)
        self._prepared = self._prepare(spec.type) if spec.type else None
        ros.needed_services.append(self._name)

    def __call__(self) -> None:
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
