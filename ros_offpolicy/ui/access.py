"""Who may use the page: whoever has its token, and only from the page itself."""

import secrets

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-ancestors 'none'"
_HEADERS = [(b"content-security-policy", _POLICY), (b"referrer-policy", b"same-origin")]


class Gate:
    """The token comes once in the address, and from then on in a cookie.

    A browser sends that cookie from any port of the same host, so a request must also have our own origin.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.app, self.token, self._cookie = app, secrets.token_urlsafe(24), f"ros_offpolicy_{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        given = request.query_params.get("token") or request.cookies.get(self._cookie, "")
        origin, reading = request.headers.get("origin"), scope.get("method") in ("GET", "HEAD")
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            refusal = PlainTextResponse("Open the whole address that `ros-offpolicy ui` printed, with its token.", 401)
        elif (origin or not reading) and origin != f"http://{request.headers.get('host')}":
            refusal = PlainTextResponse("This request did not come from the page itself.", 403)
        else:
            cookie = f"{self._cookie}={self.token}; Path=/; HttpOnly; SameSite=Strict".encode()

            async def with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    added = [(b"set-cookie", cookie)] if "token" in request.query_params else []
                    message["headers"] = [*message.get("headers", ()), *_HEADERS, *added]
                await send(message)

            return await self.app(scope, receive, with_headers)
        await (refusal(scope, receive, send) if scope["type"] == "http" else send({"type": "websocket.close"}))
