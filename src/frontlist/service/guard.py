"""Who may call what. It runs before anything reads a request's body."""

import base64
import binascii
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from typing import Self
from urllib.parse import urlsplit

from frontlist.errors import InputError

SERVING_KEY, ADMIN_KEY = "FRONTLIST_API_KEY", "FRONTLIST_ADMIN_KEY"
KEY_OF = {"serving": SERVING_KEY, "admin": ADMIN_KEY, "editor": "FRONTLIST_EDITOR_KEY"}
SHORTEST_KEY = 16
OPEN = frozenset({"/health/live", "/health/ready"})
SERVING = frozenset({"/v1/recommend", "/v1/page", "/v1/feedback", "/v1/links"})
BROWSER = frozenset({"/v1/browser/page", "/v1/browser/feedback"})
"""They check their callers' origins themselves."""
FILES = frozenset({"/", "/frontlist.js", "/docs", "/docs/openapi.json"})
"""Like all under `/console/`, they are the same for every site, and hold none of its data."""
EDITORS_READ = frozenset(
    f"/v1/{name}"
    for name in ("status", "stories", "activity", "experiment", "preview", "models", "plans")
)


def role_needed(method: str, path: str) -> str | None:
    """The admin key has every role."""
    if path in SERVING:
        return "serving"
    if path in OPEN or path in BROWSER:
        return None
    if method == "GET" and (path in FILES or re.fullmatch(r"/console/\w+\.\w+", path)):
        return None
    if (method == "GET" and path in EDITORS_READ) or re.fullmatch(
        r"/v1/overrides(/[\w{}]+)?|/v1/headlines", path
    ):
        return "editor"
    return "admin"


class Keys:
    """Only digests are kept, which also gives the comparison a fixed length."""

    def __init__(
        self, serving: str | None = None, admin: str | None = None, editor: str | None = None
    ) -> None:
        self._digests: dict[str, bytes] = {}
        for role, key in zip(KEY_OF, (serving, admin, editor), strict=True):
            if key is not None:
                if len(key) < SHORTEST_KEY:
                    raise InputError(f"{KEY_OF[role]} needs at least {SHORTEST_KEY} characters")
                if other := self.role({b"x-api-key": key.encode()}):
                    raise InputError(f"{KEY_OF[other]} and {KEY_OF[role]} must differ")
                self._digests[role] = _digest(key.encode())
        self.are_set = bool(self._digests)

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self:
        return cls(*(environment.get(name, "").strip() or None for name in KEY_OF.values()))

    def role(self, headers: Mapping[bytes, bytes]) -> str | None:
        offered = _digest(_key_in(headers))
        matches = [role for role, own in self._digests.items() if hmac.compare_digest(offered, own)]
        return matches[0] if matches else None

    def objection(
        self, method: str, path: str, headers: Mapping[bytes, bytes]
    ) -> tuple[int, str] | None:
        """A status and a reason, if the request must be refused."""
        needed, host = role_needed(method, path), headers.get(b"host", b"")
        if _is_foreign(method, headers) and path not in BROWSER and path != "/frontlist.js":
            return 403, "pages on other sites cannot call this service"
        if needed is None:
            return None
        if not self.are_set:
            # A page can also point its own name at loopback, and so be of the same origin.
            if _names_loopback(host):
                return None
            return 403, f"without {SERVING_KEY} the service answers only at a loopback address"
        if (role := self.role(headers)) is None:
            return 401, "send a key, as Authorization: Bearer KEY"
        if role in (needed, "admin"):
            return None
        enough = " or ".join(dict.fromkeys([KEY_OF[needed], ADMIN_KEY]))
        return 403, f"that is the {role} key, and this needs {enough}"


def _is_foreign(method: str, headers: Mapping[bytes, bytes]) -> bool:
    """Any web page can make a browser post here, but cannot hide where it came from."""
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site == b"same-origin":
        return False  # A proxy may have changed the host.
    if method != "GET" and site in (b"cross-site", b"same-site"):
        return True
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host", b"")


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
    """It may also be the password of basic authentication."""
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
