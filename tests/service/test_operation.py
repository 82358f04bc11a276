"""Alarms, overload, stalled connections, and the commands of the Dockerfile."""

import asyncio
import json
import re
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import uvicorn

from benchmarks.servers import Server, wait_for
from frontlist.client import Client
from frontlist.service import alarms, overload
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.settings import Settings
from frontlist.store.base import open_store
from tests.service.test_served import command

ROOT = Path(__file__).parents[2]
OFF = "retraining.every = 0\nsnapshot_every = 1e9\n"
ASK = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
LIST = ASK % (20, b'{"candidates":["a"]}')


def test_a_failed_retraining_raises_an_alarm_until_one_works(start):
    with start(config=OFF + "models.default.kind = 'popular'") as site:
        assert site.retrained(force=True)["last_attempt"]["result"] == "failed"
        assert 'frontlist_alarm{alarm="retraining_failed"} 1' in site.client.get("/metrics").text
        site.post("feedback", [{"item": n % 5, "response": n % 2} for n in range(50)])
        site.clock.now += 1
        site.retrained(force=True)
        assert site.service.alarms() == {}


def test_refused_feedback_raises_an_alarm_that_fades(start):
    with start(config=OFF) as site:
        site.post("feedback", [{"decision": "1-a", "item": "a"}] * 15)
        assert site.service.alarms() == {}
        site.client.post("/v1/feedback", json=[{"item": "a", "response": 7}] * 15)
        assert site.service.alarms().keys() == {"feedback_refused"}
        site.wait(3600)
        assert site.service.alarms() == {}


def test_a_falling_click_rate_raises_an_alarm(start):
    with start(config=OFF) as site:
        for clicks, raised in (60, set()), (50, set()), (2, {"click_rate_falling"}):
            site.clock.now += 3600
            page = site.post("recommend", {"candidates": list(range(200)), "k": 200})
            site.post(
                "feedback", [{"decision": page["decision"], "item": n} for n in range(clicks)]
            )
            site.wait(60)
            assert site.service.alarms().keys() == raised


def test_a_feed_of_items_that_stops_raises_an_alarm_and_a_night_does_not(start):
    with start(config=OFF) as site:
        for hour in range(12):
            site.clock.now += 3600 * (8 if hour == 5 else 1)
            site.put("items", [{"item": "old"}])
            site.put("items", [{"item": hour}])
        for raised in set(), {"no_new_items"}:
            site.clock.now += 10 * 3600
            site.put("items", [{"item": "old"}])
            assert site.service.alarms().keys() == raised


def test_the_example_rules_cover_every_alarm_and_name_only_real_metrics(start):
    rules = (ROOT / "examples/prometheus-rules.yml").read_text()
    named = "|".join(re.findall(r'alarm=~?"([^"]+)"', rules)).split("|")
    assert sorted(named) == sorted(check.__name__ for check in alarms.CHECKS)
    with start() as site:
        assert [site.client.head(f"/health/{each}").status_code for each in ("live", "ready")] == [
            200
        ] * 2
        metrics = site.client.get("/metrics").text
    assert all(f"\n{name}" in metrics for name in re.findall(r"frontlist_\w+", rules))


def test_a_burst_queues_and_a_standing_queue_sheds_lists_first():
    shedder = overload.Shedder()
    assert shedder.admits(0, 0.2, is_list=True)
    assert not shedder.admits(0.2, 0.3, is_list=True)
    assert shedder.admits(0.2, 0.3, is_list=False)
    assert shedder.admits(0.3, 0.31, is_list=True)
    assert not shedder.admits(0.3, 1.4, is_list=False)
    assert shedder.admits(5, 5.2, is_list=True)
    shedder.in_flight = overload.MOST_IN_FLIGHT
    assert not shedder.admits(9, 9, is_list=False)


@contextmanager
def listening(folder):
    service = Service(open_store(folder), Settings(learn_after=0))
    config = uvicorn.Config(create_app(service), http=overload.Connection, log_config=None)
    server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    wait_for(lambda: server.started)
    try:
        yield service, lambda: socket.create_connection(listener.getsockname(), 60)
    finally:
        server.should_exit = True
        thread.join()


def test_a_list_that_nobody_waited_for_is_not_taken_as_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(overload, "LONGEST_WAIT", 600)
    monkeypatch.setattr(overload, "BURST", 600)
    with listening(tmp_path) as (service, connect):
        recommend, began, go_on = service.recommend, threading.Event(), threading.Event()

        async def slowly(request):
            began.set()
            go_on.wait()  # It holds up the loop, as a long request would.
            await asyncio.sleep(0.06)
            return await recommend(request)

        service.recommend = slowly
        with connect() as first:
            first.sendall(LIST)
            began.wait()
            with connect() as queued:
                queued.sendall(LIST)
        go_on.set()
        with connect() as patient:
            patient.sendall(LIST)
            assert b" 200 " in patient.recv(100)
        wait_for(lambda: service.state.tally.outcomes, 60)
        assert (service.state.tally.decisions, service.state.tally.outcomes) == (2, 1)


def test_a_withdrawn_list_is_neither_learned_nor_weighed(start):
    with start() as site:
        kept, gone = (site.post("recommend", {"candidates": [item]})["decision"] for item in "ab")
        site.client.blocking_portal.call(site.service.withdraw, gone)
        site.post("feedback", [{"decision": kept, "item": "a"}])
        site.wait(60)
        assert site.service.state.tally.learned == 1
        assert site.export()["item", "weight"].rows() == [("a", 1), ("b", 0)]


def test_stalled_connections_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(overload, "SECONDS_TO_SEND", 0.3)
    with listening(tmp_path) as (_, connect):
        for begun in b"", LIST[:20], LIST[:-5]:
            with connect() as stalled, suppress(ConnectionResetError):
                stalled.sendall(begun)
                assert stalled.recv(100) == b""


def test_the_client_outlasts_a_tls_connection_that_was_closed_while_idle(tmp_path, monkeypatch):
    key, certificate, closed = tmp_path / "key", tmp_path / "certificate", threading.Semaphore(0)
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(words.split(), check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            body = b'{"decision": "1-a", "model": "m", "bucket": "b", "items": []}'
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            self.connection.shutdown(socket.SHUT_RDWR)
            closed.release()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        with Client(f"https://127.0.0.1:{proxy.server_port}", timeout=600) as client:
            for _ in range(3):
                assert client.recommend().decision == "1-a"
                closed.acquire()
        proxy.shutdown()


def test_the_dockerfiles_command_serves_reloads_and_is_backed_up(tmp_path):
    """No engine builds the image here. Its command runs as it stands, but on loopback."""
    text = (ROOT / "Dockerfile").read_text()
    assert all(
        (ROOT / name).exists()
        for line in re.findall(r"^COPY (.*) \S+$", text, re.M)
        for name in line.split()
    )
    assert re.search(r"^USER (\d+)", text, re.M)[1] != "0"
    words = re.search(r"^CMD (.*)", text, re.M)[1].replace("/data", str(tmp_path))
    _, *options = json.loads(words.replace("0.0.0.0", "127.0.0.1"))
    (config := tmp_path / "service.toml").write_text("")
    with Server(*options, "--config", config, log=subprocess.DEVNULL) as server:
        client = Client(server.url, timeout=600)
        client.put_items([{"item": "a"}])
        config.write_text("buckets = [{name = 'reloaded'}]")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: client.recommend().bucket == "reloaded", 60)
        command("backup", "--data", tmp_path / "store", "-o", tmp_path / "backup")
    assert (tmp_path / "backup").stat().st_mode & 0o77 == 0
    command("restore", tmp_path / "backup", "--data", tmp_path / "restored")
    exported = command(
        "export", "--data", tmp_path / "restored", "-o", tmp_path / "log.csv", "--include-open"
    )
    assert exported["rows"] >= 1
