"""A poor link between the browser and the page's server."""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit


class Relay:
    """It delays all that it passes on, and while it is `down` it drops every connection."""

    def __init__(self, address, delay):
        self._server, self._delay, self._open, self._down = urlsplit(address), delay, [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = address.replace(f":{self._server.port}", f":{self._listener.getsockname()[1]}")
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.set_down(True)
        self._listener.shutdown(socket.SHUT_RDWR)

    def set_down(self, down):
        self._down = down
        while down and self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while near := self._listener.accept()[0]:
                if self._down:
                    near.close()
                    continue
                self._open += [near, far := socket.create_connection(("127.0.0.1", self._server.port))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                time.sleep(self._delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
