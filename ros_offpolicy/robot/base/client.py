"""A base policy on a server: openpi's, or `ros-offpolicy serve`. Each agent has its own connection."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from ros_offpolicy.core.errors import Failure, SettingsError, suggest
from ros_offpolicy.core.model import validate
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.robot.base import SERVER, Description
from ros_offpolicy.robot.base import protocol as p


class Client:
    def __init__(self, spec: BasePolicy) -> None:
        self._url, self._timeout, self._output = spec.source, spec.timeout, str(spec.output or "actions")
        if "@" in urlsplit(self._url).netloc:
            raise SettingsError(f"base_policy: a key in its address would be stored with the run; set {p.KEY_VARIABLE}")
        self._connections: dict[int, Any] = {}
        self._open = contextlib.ExitStack()
        """They last as long as the process."""
        self._ours = self._connect(0).get(p.OURS)
        self.description = validate(Description, self._ours or {"label": ""}, f"the description from {self._url}")
        digest = hashlib.sha256(self.description.label.encode()).hexdigest()[:12]
        self.description.label = f"{SERVER}@{digest}" if self._ours else SERVER

    def open(self, agent: int) -> None:
        if agent not in self._connections:
            self._connect(agent)

    def __call__(self, agent: int, observation: dict[str, Any], first: bool) -> Any:
        with self._naming_faults():
            self._connections[agent].send(p.pack(observation | ({p.OURS: {"first": first}} if self._ours else {})))
            reply = self._receive(agent)
        if self._output not in reply:
            keys = list(map(str, reply))[:20]
            raise Failure(f"the server {self._url} sent {keys}, not '{self._output}'{suggest(self._output, keys)}")
        return reply[self._output]

    def _connect(self, agent: int) -> dict[Any, Any]:
        key = os.environ.get(p.KEY_VARIABLE, "").strip()
        with self._naming_faults():
            connecting = connect(
                self._url,
                additional_headers={"Authorization": p.authorization(key)} if key else None,
                compression=None,
                max_size=p.MOST_REPLY_BYTES,
                open_timeout=self._timeout,
                ping_timeout=None,  # openpi's server answers no ping while it computes
                proxy=None,
            )
            self._connections[agent] = self._open.enter_context(connecting)
            return self._receive(agent, self._timeout)

    def _receive(self, agent: int, timeout: float | None = None) -> dict[Any, Any]:
        message = self._connections[agent].recv(timeout)
        if isinstance(message, str):  # usually a traceback, which ends with its cause
            text = " ".join("".join(c if c.isprintable() else " " for c in message[-600:]).split())
            raise Failure(f"the server {self._url} sent an error: {text}")
        return p.unpack(message)

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        server = f"the server {self._url}"
        try:
            yield
        except InvalidURI as error:
            raise SettingsError(f"base_policy: {error}") from error
        except InvalidStatus as error:
            advice = f"; set {p.KEY_VARIABLE} to its key" * (error.response.status_code in (401, 403))
            raise Failure(f"{server} refused the connection, with HTTP {error.response.status_code}{advice}") from error
        except ConnectionClosed as error:
            if error.sent and error.sent.code == CloseCode.MESSAGE_TOO_BIG and not error.rcvd_then_sent:
                raise Failure(f"{server} sent a reply of over {p.MOST_REPLY_BYTES >> 20} MiB") from error
            raise Failure(f"{server} was lost: {error}") from error
        except (OSError, WebSocketException) as error:
            raise Failure(f"{server} cannot be reached: {str(error) or 'it did not answer'}") from error
        except ValueError as error:
            raise Failure(f"{server} sent something unusable: {error}") from error
