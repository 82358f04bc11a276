import json
import os

import pytest

from benchmarks.servers import wait_for
from examples.news_site import serve_folder
from frontlist.errors import InputError
from frontlist.service.feeds import read_feed

TITLE, BASE = "Café & <b> 1 < 2", "http://127.0.0.1/feed"
RSS = """<?xml version="1.0" encoding="ISO-8859-1"?>
<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/"><channel>
<item><title>Café &amp; &lt;b&gt; 1 &lt; 2</title><link>/a/?utm_source=rss</link>
<category>Sport</category><pubDate>Thu, 01 Jan 2026 01:00:00 +0100</pubDate>
<enclosure url="/a.mp3" type="audio/mpeg"/><media:thumbnail url="/a.jpg"/></item>
<item><title>Script</title><link>javascript:alert(1)</link></item><item><link>/b</link></item>
</channel></rss>""".encode("latin-1")
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>urn:1</id>
<title type="html">&lt;i&gt;Café&lt;/i&gt; &amp;amp; &amp;lt;b&amp;gt; 1 &amp;lt; 2</title>
<link href="/a/?utm_source=rss"/><link rel="enclosure" type="image/jpeg" href="/a.jpg"/>
<category term="Sport"/><updated>2026-01-01T00:00:00Z</updated></entry></feed>""".encode()
ITEM = {"id": 1, "title": TITLE, "url": "/a/?utm_source=rss", "image": "/a.jpg", "tags": ["Sport"]}
JSON = json.dumps({"items": [ITEM | {"date_published": "2025-12-31T19:00:00-05:00"}]})


@pytest.mark.parametrize(
    "content", [RSS, ATOM, JSON.encode("utf-8-sig")], ids=["rss", "atom", "json"]
)
def test_every_format_gives_the_same_story(content):
    [story] = read_feed(content, BASE)
    assert story.row == {
        "item": "/a", "title": TITLE, "section": "Sport", "starts": 1_767_225_600,
        "url": "http://127.0.0.1/a/?utm_source=rss", "image": "http://127.0.0.1/a.jpg",
    }  # fmt: skip


def test_what_is_no_feed_is_refused_even_if_it_names_one(tmp_path):
    (tmp_path / "feed").write_bytes(RSS)
    for content in b"", b"<html><body>Sign in", b'{"a": 1}', bytes(tmp_path / "feed"):
        with pytest.raises(InputError, match="feed"):
            read_feed(content, BASE)


def test_the_service_follows_a_feed_and_respects_editors(start, tmp_path, clock):
    (folder := tmp_path / "site").mkdir()
    server, url = serve_folder(folder)
    versions = iter(range(10**9, 2 * 10**9, 10))

    def publish(**titles):
        items = [{"id": name[0], "url": f"/{name}", "title": t} for name, t in titles.items()]
        (folder / "next").write_text(json.dumps({"items": items}))
        os.utime(folder / "next", (time := next(versions), time))
        (folder / "next").replace(folder / "feed")

    def live():
        shown = site.post("recommend", {"fields": ["title"], "dry_run": True})["items"]
        return {each["item"]: each["fields"]["title"] for each in shown}

    config = f"feed = {{urls = ['{url}/feed?token=secret'], every = 0.1, keep = 50}}"
    with server, start(config=config) as site:
        alarm = wait_for(lambda: site.service.alarms().get("feed_failed"), 30)
        assert ("404" in alarm, "secret" in alarm) == (True, False)
        publish(a="A", b="B", c="C", d="D")
        wait_for(lambda: len(live()) == 4, 30)
        assert site.service.alarms() == {}
        site.send("DELETE", "items/%2Fb")
        clock.now += 10
        publish(a="A, revised", b="B, revised", c2="C")
        wait_for(lambda: live() == {"/a": "A, revised", "/c2": "C", "/d": "D"}, 30)
        clock.now += 50
        assert set(live()) == {"/a", "/c2"}
        server.shutdown()
