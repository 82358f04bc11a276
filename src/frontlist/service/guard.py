"""Who may call what. It runs before anything reads a request's body."""

import base64
import binascii
import hashlib
import hmac
import ipaddress
from collections.abc import Mapping
from typing import Self
from urllib.parse import urlsplit

from frontlist.errors import InputError

SERVING_KEY, ADMIN_KEY = "FRONTLIST_API_KEY", "FRONTLIST_ADMIN_KEY"
SHORTEST_KEY = 16
OPEN = frozenset({"/health/live", "/health/ready"})
SERVING = frozenset({"/v1/recommend", "/v1/feedback", "/v1/links"})


class Keys:
    """Only digests are kept, which also gives the comparison a fixed length."""

    def __init__(self, serving: str | None = None, admin: str | None = None) -> None:
        for name, key in (SERVING_KEY, serving), (ADMIN_KEY, admin):
            if key is not None and len(key) < SHORTEST_KEY:
                raise InputError(f"{name} needs at least {SHORTEST_KEY} characters")
        if serving is not None and serving == admin:
            raise InputError(f"{SERVING_KEY} and {ADMIN_KEY} must differ")
        self.are_set = bool(serving or admin)
        self._serving, self._admin = (_digest(k.encode()) if k else b"" for k in (serving, admin))

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self:
        return cls(
            *(environment.get(name, "").strip() or None for name in (SERVING_KEY, ADMIN_KEY))
        )

    def objection(
        self, method: str, path: str, headers: Mapping[bytes, bytes]
    ) -> tuple[int, str] | None:
        """A status and a reason, if the request must be refused."""
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        # Any web page can make a browser post here, but cannot hide where it came from.
        is_foreign = origin is not None and origin.partition(b"://")[2] != host
        if method != "GET" and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            is_foreign = True
        if is_foreign:
            return 403, "pages on other sites cannot call this service"
        if path in OPEN:
            return None
        if not self.are_set:
            # A page can also point its own name at loopback, and so be of the same origin.
            if _names_loopback(host):
                return None
            return 403, f"without {SERVING_KEY} the service answers only at a loopback address"
        offered = _digest(_key_in(headers))
        is_admin = hmac.compare_digest(offered, self._admin)
        if hmac.compare_digest(offered, self._serving) and not is_admin:
            return None if path in SERVING else (403, f"this needs {ADMIN_KEY}")
        return None if is_admin else (401, "send a key, as Authorization: Bearer KEY")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(host: bytes) -> bool:
    if host.startswith(b"127.0.0.1:"):
        return True
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _key_in(headers: Mapping[bytes, bytes]) -> bytes:
    """A browser sends the key as the password of basic authentication."""
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
