"""A site that shows a list, and relays what browsers saw and clicked. The key stays on the server.

FRONTLIST_URL=http://127.0.0.1:8000 uvicorn --factory examples.relay:create_site --port 8080
"""

import os
import secrets
from html import escape
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from litestar import Litestar, Request, Response, get, post
from litestar.params import JSONBody, QueryParameter

from frontlist.client import Client

# A link counts as seen only once the browser has drawn it, so a tab never shown reports nothing.
SCRIPT = """
const report = (link, type) =>
  navigator.sendBeacon("/report", JSON.stringify({...link.dataset, type}));
const watcher = new IntersectionObserver(entries => {
  for (const {target} of entries.filter(entry => entry.isIntersecting)) {
    watcher.unobserve(target);
    report(target, "seen");
  }
}, {threshold: 0.5});
for (const link of document.querySelectorAll("a[data-decision]")) {
  watcher.observe(link);
  // The middle button opens a new tab. The right one only opens a menu.
  link.onclick = link.onauxclick = event => { if (event.button < 2) report(link, "click"); };
}
"""


class Report(msgspec.Struct):
    """A browser can speak only of a decision that it was given, and only in these words."""

    decision: str
    item: str
    type: Literal["seen", "click"]


def create_site(client: Client | None = None) -> Litestar:
    frontlist = client or Client(
        os.environ["FRONTLIST_URL"], os.environ.get("FRONTLIST_API_KEY"), fallback=["editors-pick"]
    )

    @get("/", sync_to_thread=True)
    def page(request: Request[Any, Any, Any]) -> Response[str]:
        visitor = request.cookies.get("visitor", "")[:100] or secrets.token_urlsafe(12)
        shown = frontlist.recommend(visitor, k=5)
        decision = f'data-decision="{escape(shown.decision)}"' if shown.decision else ""
        links = "".join(
            f'<li><a href="/story?id={quote(each.item, safe="")}" {decision} '
            f'data-item="{escape(each.item)}">{escape(each.item)}</a>'
            for each in shown.items
        )
        html = f"<!doctype html><ol>{links}</ol><script>{SCRIPT}</script>"
        response = Response(html, media_type="text/html")
        response.set_cookie("visitor", visitor, max_age=365 * 86_400, httponly=True)
        return response

    @get("/story", media_type="text/html", sync_to_thread=False)
    def story(id: Annotated[str, QueryParameter()]) -> str:
        return f'<!doctype html><h1>{escape(id)}</h1><a href="/">Back to the list</a>'

    @post("/report", status_code=204, sync_to_thread=True)
    def report(data: JSONBody[Report]) -> None:
        frontlist.outcome(data.decision, data.item, data.type)

    return Litestar([page, story, report], request_max_body_size=4096)
