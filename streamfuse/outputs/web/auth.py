"""Authentication and origin checks for the dashboard.

A public dashboard accepts only a loopback Host header, which prevents DNS rebinding. If every route
requires the token, any Host is accepted, since a rebinding page does not have the token.
"""

import hmac
from urllib.parse import parse_qs

from starlette.authentication import AuthCredentials
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamfuse.outputs.web.access import Access, is_loopback
from streamfuse.outputs.web.sessions import SESSION_DURATION_S, SessionStore

MAX_BODY_BYTES = 4096
OWNER = "owner"  # the scope of a request that has the token, for Starlette's `requires`
_OPEN_PATHS = {"/healthz"} | {
    f"/static/{name}"
    for name in ("login.html", "login.js", "linked_token.js", "style.css", "icon.svg")
}
_HEADERS = {
    # Plotly writes its own style sheet into the page.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; media-src blob:; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_error_response(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"error": reason}, status)


def build_unauthorized_response(*_: object) -> Response:
    response = build_error_response(
        401, "this needs the token: sign in, or send 'Authorization: Bearer TOKEN'"
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _is_equal(provided: str, expected: str) -> bool:
    return hmac.compare_digest(provided.encode(), expected.encode())


def _get_cookie_name(request: Request) -> str:
    # Browsers send a cookie to every port of a host, so each dashboard needs its own name.
    return f"streamfuse_{request.scope['server'][1]}"


class AuthMiddleware:
    """ASGI middleware that checks Host, Origin, the size of a body and the token."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._sessions = SessionStore(access.token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                cache_policy = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                headers.setdefault("Cache-Control", cache_policy)
            await send(message)

        request = Request(scope, receive)
        response = self._check_headers(request) or await self._check_token(request)
        await (response or self._app)(scope, receive, send_with_headers)

    def _check_headers(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._access.public and not is_loopback(name):
            return build_error_response(
                403, "use localhost, or give the dashboard a token to use other names"
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return build_error_response(403, "pages from other sites may not use the dashboard")
        is_too_long = int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES
        if is_too_long or "transfer-encoding" in request.headers:
            return build_error_response(
                413, f"a body needs a Content-Length of at most {MAX_BODY_BYTES}"
            )
        return None

    async def _check_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if request.method == "POST" and path == "/login":
            return await self._sign_in(request)
        if request.method == "POST" and path == "/logout":
            return self._sign_out(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer" and _is_equal(bearer, self._access.token)
        session_id = request.cookies.get(_get_cookie_name(request))
        is_owner = has_bearer or (session_id and self._sessions.is_valid(session_id))
        request.scope["auth"] = AuthCredentials([OWNER] if is_owner else [])
        is_read_only = request.method in ("GET", "HEAD")
        if is_owner or (is_read_only and (self._access.public or path in _OPEN_PATHS)):
            return None
        # The browser keeps the URL's fragment across the redirect, so a shared link still opens.
        return (
            RedirectResponse("static/login.html", 303)
            if path == "/"
            else build_unauthorized_response()
        )

    async def _sign_in(self, request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        if not _is_equal(form.get("token", [""])[0].strip(), self._access.token):
            return build_unauthorized_response()
        name = _get_cookie_name(request)
        # A second sign-in keeps the session, or signing out would leave the first one valid.
        session_id = request.cookies.get(name, "")
        if not self._sessions.is_valid(session_id):
            session_id = self._sessions.create_session()
        response = Response(status_code=204)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(name, session_id, SESSION_DURATION_S, httponly=True, secure=secure)
        return response

    def _sign_out(self, request: Request) -> Response:
        name = _get_cookie_name(request)
        try:
            self._sessions.revoke_session(request.cookies.get(name, ""))
        except OSError as error:
            return build_error_response(500, f"the session cannot be deleted: {error.strerror}")
        response = Response(status_code=204)
        response.delete_cookie(name)
        return response
