"""Reading a site's stories from an RSS, Atom or JSON feed."""

import calendar
import io
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urljoin, urlsplit

import feedparser
import msgspec
import urllib3

from frontlist.data.times import seconds_of
from frontlist.errors import InputError
from frontlist.service.messages import LONGEST_ID, MOST_BYTES, MOST_ROWS

LONGEST_TEXT = 2000
FIELDS = ("title", "url", "image", "section")
_TRACKING = ("utm_", "at_", "ns_", "fbclid", "gclid", "mc_")


class Story(NamedTuple):
    guid: str
    title: str
    url: str
    image: str | None
    section: str | None
    starts: float | None

    @property
    def row(self) -> dict[str, Any]:
        cells = {name: getattr(self, name) for name in (*FIELDS, "starts")}
        return {name: cell for name, cell in cells.items() if cell} | {"item": story_id(self.url)}


def story_id(url: str) -> str:
    """The same for a feed's link and a page's address, whatever their hosts and tracking marks.

    >>> story_id("https://www.example.org/sport/caf%C3%A9/?utm_source=rss#top")
    '/sport/café'
    """
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    query = [pair for pair in parse_qsl(parts.query) if not pair[0].startswith(_TRACKING)]
    return (unquote(parts.path).rstrip("/") or "/") + "?" * bool(query) + urlencode(sorted(query))


class Feed:
    def __init__(self, url: str) -> None:
        self.url, self._validators = url, dict[str, str]()
        self.stories: list[Story] = []

    @property
    def name(self) -> str:
        """Without a password or a query, which may hold a token."""
        parts = urlsplit(self.url)
        return parts.netloc.rpartition("@")[2] + parts.path

    def fetch(self) -> list[Story]:
        """A feed that has not changed is not sent again."""
        login = urllib3.util.parse_url(self.url).auth
        headers = urllib3.make_headers(
            accept_encoding=True, user_agent="frontlist", basic_auth=login and unquote(login)
        )
        try:
            with urllib3.request(
                "GET", self.url, headers=headers | self._validators, timeout=10,
                retries=urllib3.Retry(connect=0, read=1, redirect=5), preload_content=False,
            ) as answer:  # fmt: skip
                content = answer.read(MOST_BYTES + 1)
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            raise InputError(f"it cannot be reached ({cause})") from error
        if answer.status == 304:
            return self.stories
        if answer.status != 200:
            raise InputError(f"it answered with status {answer.status}")
        if len(content) > MOST_BYTES:
            raise InputError(f"it is over {MOST_BYTES // 10**6} MB")
        parts = urlsplit(self.url)
        base = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        self.stories = read_feed(content, base, answer.headers.get("content-type", ""))
        asks = {"if-none-match": "etag", "if-modified-since": "last-modified"}
        self._validators = {a: answer.headers[b] for a, b in asks.items() if b in answer.headers}
        return self.stories


def read_feed(content: bytes, base: str, media_type: str = "") -> list[Story]:
    """Entries without a title or a web link are passed over."""
    stories, is_json = {}, content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    for story in _json_stories(content) if is_json else _xml_stories(content, media_type):
        url, title = _web_link(base, story.url), " ".join(story.title.split())[:LONGEST_TEXT]
        if url and title and len(item := story_id(url)) <= LONGEST_ID and item not in stories:
            image, section = _web_link(base, story.image), (story.section or "")[:LONGEST_TEXT]
            stories[item] = Story(story.guid or url, title, url, image, section, story.starts)
    return list(stories.values())[:MOST_ROWS]


class _JsonItem(msgspec.Struct):
    id: str | int = ""
    title: str | None = None
    url: str | None = None
    image: str | None = None
    banner_image: str | None = None
    tags: list[str] | None = None
    date_published: str | None = None


class _JsonFeed(msgspec.Struct):
    items: list[_JsonItem]


def _json_stories(content: bytes) -> Iterator[Story]:
    try:
        feed = msgspec.json.decode(content.decode("utf-8-sig"), type=_JsonFeed)
    except ValueError as error:
        raise InputError(f"it is not a JSON feed: {error}") from error
    for each in feed.items:
        try:
            starts = seconds_of(each.date_published) if each.date_published else None
        except InputError:
            starts = None
        image, section = each.image or each.banner_image, next(iter(each.tags or ()), None)
        yield Story(str(each.id), each.title or "", each.url or "", image, section, starts)


def _xml_stories(content: bytes, media_type: str) -> Iterator[Story]:
    # Given bytes and not a stream, the parser would try them as the name of a file.
    feed = feedparser.parse(io.BytesIO(content), response_headers={"content-type": media_type})
    if not feed.get("version"):
        raise InputError("it is not an RSS, Atom or JSON feed")
    for entry in feed.entries:
        title = entry.get("title", "")
        if "html" in entry.get("title_detail", {}).get("type", ""):
            title = _TextOf(title).text
        media = [*entry.get("media_content", ()), *entry.get("enclosures", ())]
        images = [
            each for each in media if "image" in each.get("type", each.get("medium", "image"))
        ]
        images += entry.get("media_thumbnail", ())
        image = next((each.get("url") or each.get("href") for each in images), None)
        section = next((tag.get("label") or tag.get("term") for tag in entry.get("tags", ())), None)
        time = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
        starts = float(calendar.timegm(time)) if time else None
        yield Story(entry.get("id", ""), title, entry.get("link", ""), image, section, starts)


class _TextOf(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.text = ""
        self.feed(html)
        self.close()

    def handle_data(self, data: str) -> None:
        self.text += data


def _web_link(base: str, link: str | None) -> str | None:
    try:
        whole = urljoin(base, link.strip()) if link else ""
    except ValueError:
        return None
    is_usable = whole.startswith(("http://", "https://")) and len(whole) <= LONGEST_TEXT
    return whole if is_usable else None
