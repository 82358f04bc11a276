"""The script and the console in Chromium, through a TLS proxy, on two replicas that share Redis."""

import itertools
import os
import re
import ssl
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.servers import Redis, Server, wait_for
from examples.news_site import HEADLINES, serve_folder, write_site

SERVING, ADMIN, EDITOR = "a-serving-key-0123", "an-admin-key-01234", "an-editors-key-012"
MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=2</script>'
SETTINGS = """
learn_after = 2
retraining.every = 0
modules = {top = {}, more = {}, next = {}}
buckets = [{name = "own", policy = "as-given", share = 0}, {name = "model"}]
browser.requests_per_minute = 10000
"""
WIDTHS = pytest.mark.parametrize("width", [1280, 390])
expect.set_options(timeout=60_000)


def tls_proxy(folder, replicas):
    """It takes the replicas in turn, serves them under `/news`, and replaces the host."""
    files = folder / "certificate", folder / "key"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*words.split(), "-out", files[0], "-keyout", files[1]], capture_output=True)
    client, turns = httpx.Client(trust_env=False, timeout=600), itertools.cycle(replicas)

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name: own for name, own in self.headers.items() if name.lower() != "host"}
            headers["x-forwarded-for"] = self.client_address[0]
            url = next(turns).url + self.path.removeprefix("/news")
            answer = client.request(self.command, url, content=body, headers=headers)
            self.send_response_only(answer.status_code)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_DELETE = do_OPTIONS = relay

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    server.handle_error = lambda *_: None  # Chromium drops its first try at such a certificate.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server, f"https://127.0.0.1:{server.server_port}/news"


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    (pages := folder / "pages").mkdir()
    (folder / "service.toml").write_text(SETTINGS + "feed.every = 0.5")
    names = "FRONTLIST_API_KEY", "FRONTLIST_ADMIN_KEY", "FRONTLIST_EDITOR_KEY"
    environment = os.environ | dict(zip(names, (SERVING, ADMIN, EDITOR), strict=True))
    with ExitStack() as stack:
        redis, log = stack.enter_context(Redis(folder)), stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
        (files, site), (others, other_site) = serve_folder(pages), serve_folder(pages)
        options = ["--store", redis.url, "--config", folder / "service.toml"]
        options += ["--feed", f"{site}/feed.xml", "--origin", site]
        replicas = [stack.enter_context(Server(*options, env=environment, log=log)) for _ in "ab"]
        proxy, service = tls_proxy(folder, replicas)
        for server in files, others, proxy:
            stack.enter_context(server)
            stack.callback(server.shutdown)
        write_site(pages, site, service, [*HEADLINES, ("Odd", MARKUP)])
        for page in pages.glob("*.html"):  # A loaded machine must not make the script give up.
            page.write_text(page.read_text().replace("<script async", "<script data-timeout=60000"))
        client = httpx.Client(headers={"x-api-key": ADMIN}, trust_env=False, timeout=600)

        def send(method, route, body=None, replica=0):
            answer = client.request(method, f"{replicas[replica].url}/v1/{route}", json=body)
            return answer.raise_for_status().json() if answer.content else None

        send("PUT", "items", [{"item": MARKUP, "title": f"Own {MARKUP}", "url": "javascript:1"}])
        wait_for(lambda: send("GET", "status", replica=1)["live"] == len(HEADLINES) + 2)
        yield SimpleNamespace(
            site=site, other_site=other_site, service=service, send=send, redis=redis
        )


@pytest.fixture
def visit(news, new_page):
    errors = []

    def open_page(url, width=1280):
        page = new_page(width, ignore_https_errors=True)
        page.set_default_timeout(60_000)
        page.on("pageerror", errors.append)
        page.goto(url)
        return page

    yield open_page
    assert errors == []
    for each in news.send("GET", "overrides"):
        news.send("DELETE", f"overrides/{each['id']}")


def on_both(news, condition):
    def first_items(replica):
        asked = {"k": 99, "module": "top", "given": [], "dry_run": True}
        return [each["item"] for each in news.send("POST", "recommend", asked, replica)["items"]]

    wait_for(lambda: condition(first_items(0)) and condition(first_items(1)), 30)


def listed(page):
    page.evaluate("frontlist.ready")
    return page.locator("li[data-item]").evaluate_all("all => all.map(each => each.dataset.item)")


def sign_in(page, key):
    page.get_by_label("key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def story(news, item):
    return next(e for e in news.send("GET", "stories?limit=99")["stories"] if e["item"] == item)


@WIDTHS
def test_the_script_fills_lists_and_reports_views_and_clicks(news, visit, width):
    page = visit(news.site, width)
    items = listed(page)
    assert len(set(items)) == 7
    item, other = [each for each in items if each != MARKUP][:2]
    before = [story(news, each) for each in (item, other)]
    page.locator(f'[data-item="{other}"] a').click(button="right")
    with page.expect_navigation():
        page.locator(f'[data-item="{item}"] a').click()
    assert page.url == news.site + item
    assert item not in listed(page)

    def gains(place, name):
        return story(news, (item, other)[place])[name] - before[place][name]

    wait_for(lambda: gains(0, "clicks") == gains(0, "reads") == 1 and gains(1, "shown"), 30)
    assert gains(1, "clicks") == 0
    page.goto(news.site)
    assert item not in listed(page)


def test_the_site_learns_with_no_code_but_the_script_tag(news, visit):
    favourite = "/story-11.html"
    for _ in range(2):
        page = visit(news.site + favourite)
        for _ in range(6):
            page.evaluate("frontlist.ready.then(() => sessionStorage.clear())")
            page.reload()
    asked = {"k": 1, "given": [], "dry_run": True}
    firsts = [news.send("POST", "recommend", asked)["items"][0] for _ in range(3)]
    scores = news.send("POST", "recommend", asked | {"k": 99})["items"]
    assert max(scores + firsts, key=lambda each: each["score"])["item"] == favourite


def test_nothing_lasting_is_stored_until_the_site_allows_it(news, visit):
    page = visit(news.site)
    reader = page.evaluate("frontlist.ready")
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    page.evaluate("frontlist.consent(true)")
    (later := page.context.new_page()).goto(news.site)
    assert later.evaluate("frontlist.ready") == reader
    assert later.evaluate("frontlist.consent(false), frontlist.refresh()") not in (reader, None)
    assert page.context.storage_state()["origins"] == []


def test_a_page_keeps_its_own_list_if_the_service_is_slow_or_its_origin_is_not_listed(news, visit):
    page = visit(news.other_site)
    assert listed(page) == []
    page.route("**/browser/page", lambda route: None)
    page.goto(news.site)
    page.evaluate("document.querySelector('script').dataset.timeout = 100")
    assert page.evaluate("frontlist.refresh()") is None
    assert page.locator("li").all_inner_texts() == [title for _, title in HEADLINES[:7]]


def test_titles_links_and_ids_stay_text_on_the_site(news, visit):
    for position, item in enumerate([MARKUP, "/story-12.html"], 1):
        news.send("POST", "overrides", {"item": item, "action": "pin", "position": position})
    on_both(news, lambda items: items[:2] == [MARKUP, "/story-12.html"])
    page = visit(news.site)
    assert listed(page)[0] == MARKUP
    assert page.locator("li a").all_inner_texts()[:2] == [f"Own {MARKUP}", MARKUP]
    assert page.locator("li a").first.get_attribute("href") is None
    assert (page.title(), page.locator("img").count()) == ("Today", 0)


@WIDTHS
def test_an_editor_pins_boosts_bans_and_lifts(news, visit, clipped, width):
    page = visit(f"{news.service}/#stories", width)
    sign_in(page, SERVING)
    expect(page.get_by_role("alert")).to_contain_text("That is the serving key")
    sign_in(page, EDITOR)

    def act(words, verb, **fields):
        page.get_by_label("Search").fill(words)
        expect(page.locator("#range")).to_have_text("1 to 1 of 1")
        expect(page.locator("tbody th")).to_contain_text(words, ignore_case=True)
        page.get_by_role("button", name=verb).click()
        for name, value in fields.items():
            page.locator(f"dialog [name={name}]").fill(value)
        assert clipped(page) == []
        page.locator("dialog").get_by_role("button", name=verb).click()
        expect(page.locator("dialog")).to_have_count(0)

    act('own "><img', "Pin", position="2")
    expect(page.locator(".tag")).to_have_text("Pinned to 2")
    act("SEAL PUP", "Boost", factor="100")
    act("ferry", "Ban")
    act("marathon", "Ban", starts="2100-01-01T00:00")
    on_both(news, lambda items: items[1] == MARKUP and "/story-2.html" not in items)
    assert [(e["action"], e["state"], e["factor"]) for e in news.send("GET", "overrides")][:3] == [
        ("ban", "scheduled", None), ("ban", "active", None), ("boost", "active", 100),
    ]  # fmt: skip

    page.get_by_role("link", name="Reader").click()
    page.get_by_label("Why not").fill("ferry")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#why")).to_contain_text("An editor banned it.")
    expect(page.locator("#list tbody tr").nth(1)).to_contain_text(f"Own {MARKUP}It is pinned.")
    page.get_by_label("Reader's id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text("Nothing is known of a reader")

    for name, part in {
        "Overview": "#health", "Stories": "#range", "Lists": "#buckets", "Reader": "#list",
        "Models": "text=need the admin key", "Overrides": "#standing",
    }.items():  # fmt: skip
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_selector(part)
        assert (name, clipped(page), page.locator("img, [href^=javascript]").count()) == (
            name,
            [],
            0,
        )
    page.locator("#standing tr", has_text="Ferry").get_by_role("button").click()
    page.locator("dialog").get_by_role("button", name="Lift").click()
    expect(page.locator("#past")).to_contain_text("Ferry")
    on_both(news, lambda items: "/story-2.html" in items)
    assert page.title() == "frontlist"
    page.get_by_role("link", name="API").click()
    expect(page.locator("table")).to_contain_text("POST /v1/overrides")
    assert clipped(page) == []


@WIDTHS
def test_an_editor_adds_a_headline_sees_its_chance_and_withdraws_it(news, visit, clipped, width):
    page = visit(f"{news.service}/#stories", width)
    sign_in(page, EDITOR)
    page.get_by_label("Search").fill("marathon")
    expect(page.locator("tbody th").first).to_contain_text("marathon", ignore_case=True)
    expect(page.locator("#range")).to_have_text("1 to 1 of 1")
    page.get_by_role("button", name="Headlines").click()
    page.get_by_label("Another headline").fill(title := f"Run {width} {MARKUP}")
    page.get_by_role("button", name="Add").click()
    expect(page.locator("dialog")).to_have_count(0)
    on_both(news, lambda items: len(items) == len(HEADLINES) + 2)

    page.get_by_role("button", name="Headlines").click()
    rows = page.locator("#headlines tbody tr")
    expect(rows.last.locator("th")).to_have_text(title)
    expect(rows.last.locator("[data-label='Chance of being best']")).to_contain_text("%")
    assert clipped(page) == []
    page.get_by_role("button", name="Withdraw").click()
    expect(rows).to_have_count(1)


def test_another_site_cannot_work_the_console(news, visit):
    page = visit(f"{news.service}/")
    sign_in(page, ADMIN)
    page.wait_for_selector("#health")
    page.goto(news.site)
    url = f"{news.service}/v1/overrides"
    with page.expect_navigation() as answer:
        page.evaluate(
            """url => {
                document.body.innerHTML = `<form method=post enctype=text/plain action=${url}>
                    <input name='{"item": "/story-1.html", "action": "ban", "module": "'
                    value='"}'>`;
                document.forms[0].submit();
            }""",
            url,
        )
    assert answer.value.status == 403
    page.goto(news.site)
    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f"<iframe src='{news.service}/'></iframe>")
    assert news.send("GET", "overrides") == []


def test_an_admin_retrains_and_rolls_back_and_sees_an_outage(news, visit):
    events = [
        {"user": n % 97, "item": f"/story-{n % 12}.html", "response": int(n % 12 > 8 and n % 5 > 1)}
        for n in range(3000)
    ]
    news.send("POST", "feedback", events)
    page = visit(f"{news.service}/#models", 390)
    sign_in(page, ADMIN)

    def confirm(button, verb):
        page.get_by_role("button", name=button).click()
        page.locator("dialog").get_by_role("button", name=verb).click()
        expect(page.locator("dialog")).to_have_count(0)

    confirm("Retrain", "Retrain")
    wait_for(lambda: news.send("GET", "models")["default"]["last_attempt"])
    if len(news.send("GET", "models")["default"]["versions"]) == 1:
        news.send("POST", "retrain", {"force": True})
    wait_for(
        lambda: all(
            news.send("GET", "models", None, n)["default"]["serving"] != "popular" for n in (0, 1)
        )
    )
    page.reload()
    confirm("Serve this", "Serve it")
    expect(page.locator("main")).to_contain_text(re.compile(r"Rolled back from \S+ to popular"))

    news.redis.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("The store cannot be used")
    finally:
        news.redis.start()
    expect(page.get_by_role("alert")).not_to_contain_text("The store cannot be used")
