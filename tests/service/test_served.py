"""One real server, with keys, as its users meet it: by client, browser and command line."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import polars as pl
import pytest
import uvicorn
from litestar.testing import TestClient
from typer.testing import CliRunner

from benchmarks.servers import Server, free_port, wait_for
from examples.relay import create_site
from frontlist.cli import app
from frontlist.client import Client, Feedback
from frontlist.errors import InputError

SERVING, ADMIN = "a-serving-key-0123", "an-admin-key-01234"
MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=2</script>'
EXAMPLE = Path(__file__).parents[2] / "examples/service.toml"


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    environment = os.environ | {"FRONTLIST_API_KEY": SERVING, "FRONTLIST_ADMIN_KEY": ADMIN}
    options = "--data", folder / "data", "--config", EXAMPLE, "--learn-after", 0.5
    with (folder / "log").open("w") as log, Server(*options, env=environment, log=log) as running:
        running.folder, running.admin = folder, Client(running.url, ADMIN, timeout=600)
        sections = [{"item": f"story {n}", "section": f"section {n}"} for n in range(3)]
        running.admin.put_items([*sections, {"item": MARKUP}, {"item": "=1+1"}])
        yield running

        running.process.send_signal(signal.SIGTERM)
        running.process.wait(600)
    lines = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    assert lines[-1]["message"] == "stopped"
    assert [line for line in lines if line["level"] == "error"] == []
    assert "key-0123" not in str(lines)


def test_the_export_is_read_by_fit_replay_and_experiment_and_can_be_imported(server, tmp_path):
    with Client(server.url, SERVING, timeout=600) as client:
        for user in range(300):
            page = client.recommend(user, 2, exclude=["story 1"] * (user % 2), module="front")
            if user % 3 == 0:
                assert client.outcome(page.decision, page.items[0].item).accepted == 1
        client.feedback([Feedback(user="007", item="story 1", response=n) for n in (0, 1)])
        with pytest.raises(InputError, match="403"):
            client.delete_item("story 1")
    time.sleep(0.6)
    for ending in "csv", "parquet":
        files = command(
            "export", "--data", server.folder / "data", "-o", tmp_path / f"log.{ending}"
        )
        assert (files["rows"], files["decisions"]) == (602, 300)
        log, items, model = files["output"], f"--items={files['items']}", tmp_path / "model"
        tables = items, f"--users={files['users']}"
        assert command("fit", log, *tables, "--model=popular", "-o", model)["events"] == 602
        replayed = command("replay", log, "--policy=random")
        assert (replayed["rows"], replayed["mean_pool"]) == (600, 4.5)
        assert len(command("experiment", log, "--metric=response")["results"]) == 3
        assert command("import", log, *tables, "--data", tmp_path / ending)["events"] == 602
    assert "'=1+1" in pl.read_csv(tmp_path / "log.csv", infer_schema=False)["item"]


def test_the_relay_passes_on_what_a_browser_reports(server):
    with (
        Client(server.url, SERVING, timeout=600) as client,
        TestClient(create_site(client)) as site,
    ):
        page = site.get("/").text
        assert MARKUP not in page
        decision = re.search(r'data-decision="([^"]+)"', page)[1]
        report = {"decision": decision, "item": MARKUP, "type": "seen"}
        assert site.post("/report", content=json.dumps(report)).status_code == 204
        assert site.post("/report", json=report | {"type": "purchase"}).status_code == 400
        assert site.post("/report", json=report | {"type": "click"}).status_code == 204
        assert client.outcome(decision, MARKUP).duplicate == 1


def test_the_relays_links_lead_to_stories_and_a_right_click_is_no_click(server, new_page):
    port, page, reports = free_port(), new_page(), []
    site = uvicorn.Server(uvicorn.Config(create_site(server.admin), port=port, log_config=None))
    threading.Thread(target=site.run, daemon=True).start()
    try:
        wait_for(lambda: site.started)
        page.route("**/report", lambda r: (reports.append(r.request.post_data_json), r.fallback()))
        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_role("link", name="story 1").click(button="right")
        with page.expect_navigation() as navigation:
            page.get_by_role("link", name=MARKUP).click()
        assert (navigation.value.status, page.inner_text("h1")) == (200, MARKUP)
        wait_for(lambda: page.wait_for_timeout(1) or len(reports) >= 6, 30)
        assert [each["item"] for each in reports if each["type"] == "click"] == [MARKUP]
    finally:
        site.should_exit = True


def test_the_client_passes_on_the_viewed_item(server):
    server.admin.put_items([{"item": n, "section": f"section {n % 2}"} for n in range(8)])
    server.admin.put_contexts([{"context": "front", "width": 3}])
    page = server.admin.recommend("reader", related_to="story 1")
    assert page.items
    assert {each.item for each in page.items} <= {"1", "3", "5", "7"}


def test_the_client_splits_what_is_too_much_for_one_request(server, monkeypatch):
    monkeypatch.setattr("frontlist.client.MOST_ROWS", 3)
    events = [Feedback(item="story 1", response=0, weight=0)] * 7
    receipt = server.admin.feedback([*events, Feedback(item="story 1", decision="0-a")])
    assert (receipt.accepted, [each.index for each in receipt.refused]) == (7, [7])
    server.admin.put_contexts([{"context": n, "text": "x" * 4_000_000} for n in range(3)])


def test_the_client_falls_back_when_the_service_is_down_or_slow():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in free_port(), silent.getsockname()[1]:
            client = Client(f"http://127.0.0.1:{port}", fallback=["a", 7, "c"], timeout=0.05)
            page = client.recommend("ann", 2, exclude=["a"])
            assert (page.decision, [each.item for each in page.items]) == (None, ["7", "c"])
            assert client.outcome(page.decision, "c").accepted == 0
    probe = "import sys, frontlist.client; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


def test_a_second_process_and_an_open_address_are_refused(server, monkeypatch):
    monkeypatch.delenv("FRONTLIST_API_KEY", raising=False)
    monkeypatch.delenv("FRONTLIST_ADMIN_KEY", raising=False)
    monkeypatch.setattr("frontlist.service.logs.log_as_json", lambda: None)
    with pytest.raises(InputError, match="another frontlist"):
        command("serve", "--data", server.folder / "data", "--port=0")
    # Were it not refused, it still must not listen.
    monkeypatch.delattr(sys.modules["frontlist.cli.serve"], "_listen")
    with pytest.raises(InputError, match="FRONTLIST_API_KEY"):
        command("serve", "--data", server.folder / "data", "--host=0.0.0.0")


def test_schemathesis_finds_no_server_error(server, tmp_path):
    program = Path(sys.executable).with_name("schemathesis")
    options = ["--checks=not_a_server_error", "--phases=fuzzing", "--suppress-health-check=all"]
    options += [f"--max-examples={os.environ.get('FRONTLIST_FUZZ_EXAMPLES', 8)}"]
    options += [f"--auth=me:{ADMIN}", "--request-timeout=600", "--generation-database=none"]
    run = [program, "run", f"{server.url}/docs/openapi.json", *options]
    done = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0
