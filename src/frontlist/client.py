"""A client of the service. It imports neither NumPy nor the rest of frontlist."""

import logging
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote, urlsplit

import msgspec
import urllib3

from frontlist.errors import InputError
from frontlist.recommender.decision import Shown
from frontlist.service.messages import (
    MOST_BYTES,
    MOST_ROWS,
    Feedback,
    FeedbackReceipt,
    Recommendation,
    Refusal,
    width_fault,
)

__all__ = ["Client", "Feedback", "FeedbackReceipt", "Recommendation", "ServiceError"]

log = logging.getLogger("frontlist.client")
FALLBACK, CONNECTIONS_KEPT = "fallback", 64
Id = str | int


class ServiceError(Exception):
    """The service could not be reached, or could not take the request."""


def _features(rows: Sequence[Any]) -> list[Mapping[str, Any] | None]:
    if isinstance(rows[0], Feedback):
        return [named for each in rows for named in (each.features, each.user_features)]
    return list(rows)


class Client:
    """Threads may share one. A request that the service refuses raises `InputError`.

    Args:
        key: The serving key; or the admin key, which tables and deletions need.
        fallback: What `recommend` gives while the service is down or slow.
        timeout: Seconds that `recommend` waits. Other calls wait longer, and try three times.
    """

    def __init__(
        self, url: str, key: str | None = None, fallback: Sequence[Id] = (), timeout: float = 0.25
    ) -> None:
        self._url, self.fallback, self.timeout = urlsplit(url), fallback, timeout
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise InputError("the address must start with http:// or https://")
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._is_falling_back = False
        self._pools = urllib3.PoolManager(maxsize=CONNECTIONS_KEPT, retries=False)
        self._root, self._host = url.rstrip("/"), self._url.netloc.rpartition("@")[2]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pools.clear()

    def recommend(
        self,
        user: Id | None = None,
        k: int = 10,
        *,
        candidates: Sequence[Id | Mapping[str, Any]] | None = None,
        exclude: Sequence[Id] = (),
        include_seen: bool = False,
        user_features: Mapping[str, Any] | None = None,
        features: Mapping[str, Any] | None = None,
        context: Id | None = None,
        module: str | None = None,
        related_to: Id | None = None,
        session: Id | None = None,
        recent: Sequence[Id] = (),
        given: Sequence[Id] | None = None,
        fields: Sequence[str] | None = None,
    ) -> Recommendation:
        """A fallback list has no `decision`. It is the first of `given`, or of the candidates."""
        visit = {"user": user, "user_features": user_features, "features": features}
        visit |= {"context": context, "module": module, "related_to": related_to}
        body = {**visit, "k": k, "candidates": candidates, "exclude": exclude}
        body |= {"include_seen": include_seen, "session": session, "recent": recent or None}
        body |= {"given": given, "fields": fields}
        # A replica of an earlier release refuses a field that it does not know, even if empty.
        body = {name: value for name, value in body.items() if value is not None}
        try:
            answer = self._send("POST", "/v1/recommend", body, self.timeout)
        except ServiceError as error:
            if not self._is_falling_back:
                log.warning("serving the fallback list: %s", error)
            self._is_falling_back = True
            offered = given or (self.fallback if candidates is None else candidates)
            names = (str(each["item"] if isinstance(each, Mapping) else each) for each in offered)
            barred = {str(each) for each in (*exclude, *recent, related_to) if each is not None}
            items = [name for name in dict.fromkeys(names) if name not in barred][:k]
            shown = [Shown(item, slot, 0.0, 0.0, 1.0) for slot, item in enumerate(items, 1)]
            return Recommendation(None, FALLBACK, FALLBACK, shown)
        self._is_falling_back = False
        return msgspec.json.decode(answer, type=Recommendation)

    def feedback(self, entries: Iterable[Feedback]) -> FeedbackReceipt:
        """Entries without an id are given one, so that trying again counts nothing twice."""
        named = [
            each if each.id is not None else msgspec.structs.replace(each, id=secrets.token_hex(12))
            for each in entries
        ]
        whole = FeedbackReceipt()
        for first, answer in self._in_parts("POST", "/v1/feedback", named):
            part = msgspec.json.decode(answer, type=FeedbackReceipt)
            whole.accepted += part.accepted
            whole.late += part.late
            whole.duplicate += part.duplicate
            whole.refused += [Refusal(first + each.index, each.reason) for each in part.refused]
        return whole

    def view(
        self,
        item: Id,
        user: Id | None = None,
        *,
        session: Id | None = None,
        features: dict[str, Any] | None = None,
    ) -> FeedbackReceipt:
        """Report a page view."""
        return self.feedback([Feedback(item=item, user=user, session=session, features=features)])

    def outcome(
        self, decision: str | None, item: Id, type: str = "click", value: float | None = None
    ) -> FeedbackReceipt:
        """Report one outcome. That of a fallback list is dropped."""
        if decision is None:
            return FeedbackReceipt()
        return self.feedback([Feedback(decision=decision, item=item, type=type, value=value)])

    def put_items(self, rows: Sequence[Mapping[str, Any]], restore: bool = False) -> None:
        """A deleted item stays deleted, unless it is `restore`d."""
        self._in_parts("PUT", "/v1/items" + "?restore=true" * restore, rows)

    def put_users(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._in_parts("PUT", "/v1/users", rows)

    def put_contexts(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._in_parts("PUT", "/v1/contexts", rows)

    def delete_item(self, item: Id) -> None:
        self._insist("DELETE", f"/v1/items/{quote(str(item), safe='')}", None)

    def delete_user(self, user: Id) -> None:
        self._insist("DELETE", f"/v1/users/{quote(str(user), safe='')}", None)

    def link(self, cookie: Id, user: Id) -> None:
        self._insist("POST", "/v1/links", [{"cookie": cookie, "user": user}])

    def _in_parts(self, method: str, path: str, rows: Sequence[Any]) -> list[tuple[int, bytes]]:
        """Send as many requests as the service's limits call for. Gives each one's first row."""
        answers, first, count = [], 0, MOST_ROWS
        while first < len(rows):
            content = msgspec.json.encode(some := rows[first : first + count])
            if len(some) > 1 and (len(content) > MOST_BYTES or width_fault(_features(some))):
                count = len(some) // 2
            else:
                answers.append((first, self._insist(method, path, msgspec.Raw(content))))
                first += count
        return answers

    def _insist(self, method: str, path: str, body: Any) -> bytes:
        for pause in 0.1, 1.0:
            try:
                return self._send(method, path, body, 30)
            except ServiceError:
                time.sleep(pause)
        return self._send(method, path, body, 30)

    def _send(self, method: str, path: str, body: Any, timeout: float) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        try:
            # The pool's own `urlopen`, as its manager's would tidy an id such as `..` away.
            response = self._pools.connection_from_url(self._root).urlopen(
                method, self._url.path.rstrip("/") + path, content, self._headers,
                redirect=False, timeout=urllib3.Timeout(total=timeout),
            )  # fmt: skip
        except urllib3.exceptions.HTTPError as error:
            raise ServiceError(f"{self._host} did not answer: {error!r}") from error
        answer = response.data
        if response.status >= 300:
            is_refusal = 400 <= response.status < 500 and response.status not in (408, 429)
            message = f"{response.status}: {answer[:1000].decode(errors='replace')}"
            raise (InputError if is_refusal else ServiceError)(message)
        return answer
