"""A source, offered to robots over openpi's protocol."""

import hmac
import http
import ipaddress
import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.server import serve

from ros_offpolicy.core.errors import Failure, SettingsError, blame
from ros_offpolicy.core.log import log
from ros_offpolicy.robot.base import Source
from ros_offpolicy.robot.base import protocol as p
from ros_offpolicy.robot.base.inputs import Part, match


def listen(host: str, port: int, key: str) -> socket.socket:
    """Before the source is loaded, which may take minutes."""
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[
            0
        ]
        if not (key or ipaddress.ip_address(address[0]).is_loopback):
            raise SettingsError(
                f"other computers could reach {host}, so a key is needed: set {p.KEY_VARIABLE}, here and on each robot"
            )
        return socket.create_server(address, family=family)
    except (OSError, OverflowError, UnicodeError) as error:
        raise SettingsError(f"cannot listen on {host}, port {port}: {error}") from error


class Server:
    """Each connection is one agent, with a state of its own. One thread makes all the source's calls."""

    def __init__(self, source: Source, listener: socket.socket, key: str) -> None:
        self._source, self._key = source, key
        self._worker = ThreadPoolExecutor(1, "source")
        self._worker.submit(source.open, 0).result()
        self._agents: set[int] = set()
        self._lock = threading.Lock()
        self._server = serve(
            self._converse,
            sock=listener,
            origins=[None],  # or any page in a browser on this computer could call it
            process_request=self._admit,
            compression=None,
            max_size=p.MOST_REQUEST_BYTES,
        )
        self.run, self.close = self._server.serve_forever, self._server.shutdown

    def _admit(self, connection: Any, request: Any) -> Any:
        if request.path == "/healthz":
            return connection.respond(http.HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._key and not hmac.compare_digest(given, p.authorization(self._key).encode()):
            return connection.respond(http.HTTPStatus.UNAUTHORIZED, "The key is missing or wrong.\n")
        return None

    def _converse(self, connection: Any) -> None:
        with self._lock:
            self._agents.add(agent := next(i for i in itertools.count() if i not in self._agents))
        try:
            self._worker.submit(self._source.open, agent).result()
            connection.send(p.pack({p.OURS: self._source.description.model_dump()}))
            for number, message in enumerate(connection):
                request = p.unpack(message)
                first = not number or bool(request.get(p.OURS, {}).get("first"))
                request.pop(p.OURS, None)
                actions = self._worker.submit(self._source, agent, self._inputs(request), first).result()
                connection.send(p.pack({"actions": np.asarray(actions)}))
        except ConnectionClosed:
            pass
        except BaseException as error:  # also a script's sys.exit()
            log.error(text := str(error) if isinstance(error, Failure) else blame(error))
            connection.send(text)
            connection.close(CloseCode.INTERNAL_ERROR)
        finally:
            self._agents.discard(agent)

    def _inputs(self, request: dict[str, Any]) -> dict[str, Any]:
        """Our own client has given each input its name already."""
        takes = self._source.description.takes
        if takes is None or takes.keys() <= request.keys():
            return request
        arrays = {key: np.asarray(value) for key, value in request.items() if not isinstance(value, str | dict)}
        parts = [Part(key, own.shape, own.dtype == np.uint8 and own.ndim == 3) for key, own in arrays.items()]
        return request | {name: arrays[part.key] for name, part in match(takes, parts, {}, "the policy").items()}
