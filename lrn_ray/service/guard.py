"""What a request must pass before its body is parsed: the key, the address and the size."""

import hashlib
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

KEY_VARIABLE = "LRN_API_KEY"
# Probes and browsers fetch these without a key, and they tell nothing of the model or its use.
_OPEN_PATHS = {"/", "/healthz", "/docs", "/openapi.json"}


def key_digest(key: str | None) -> str | None:
    """Only this travels through Ray, which shows and stores a deployment's arguments."""
    return hashlib.sha256(key.strip().encode()).hexdigest() if key and key.strip() else None


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, digest: str | None, max_body_bytes: int) -> None:
        self._app, self._digest, self._limit = app, digest, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        try:
            self._check(scope, Headers(scope=scope))
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
            return
        await self._app(scope, receive_within_limit, send)

    def _check(self, scope: Scope, headers: Headers) -> None:
        if self._digest is None:
            # The address covers a proxy that another command bound widely; the name covers DNS rebinding.
            if not is_loopback((scope.get("server") or [None])[0]) or not is_loopback(_host_name(headers)):
                raise HTTPException(
                    403, f"without a key in {KEY_VARIABLE}, this server answers only at a loopback address"
                )
        elif scope["path"].removeprefix(scope.get("root_path", "")) not in _OPEN_PATHS:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(key_digest(key) or "", self._digest):
                raise HTTPException(401, "give the key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})
        with suppress(ValueError):
            self._check_size(int(headers.get("content-length", "0")))

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise HTTPException(413, f"the body is over the limit of {self._limit:,} bytes (serve.max_body_bytes)")


def _host_name(headers: Headers) -> str | None:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return None
