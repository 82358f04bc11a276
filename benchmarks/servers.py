"""Real servers on loopback, for benchmarks and tests to start and kill."""

import json
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=600):
    """Counts its own pauses and not the clock, so that a stalled machine fails nothing."""
    for _ in range(int(seconds / 0.02)):
        if result := condition():
            return result
        time.sleep(0.02)
    raise TimeoutError(f"waited {seconds} seconds")


class Process:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        with self.process:
            self.process.kill()


class Redis(Process):
    def __init__(self, folder, appendfsync="always", **options):
        """`FRONTLIST_REDIS` can name another program, such as valkey-server."""
        self.options = {name.replace("_", "-"): value for name, value in options.items()}
        self.folder, self.port, self.appendfsync = Path(folder), free_port(), appendfsync
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        self.folder.mkdir(exist_ok=True)
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "save": ""}
        options |= {"appendonly": "yes", "appendfsync": self.appendfsync} | self.options
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        program = os.environ.get("FRONTLIST_REDIS", "redis-server")
        self.process = subprocess.Popen([program, *words], stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "redis-server did not start"
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(100).startswith(b"+PONG")
        except ConnectionError:
            return False


class Server(Process):
    """`frontlist serve`. It keeps its port when it is started again."""

    def __init__(self, *arguments, env=None, log=None):
        self.arguments, self.env, self.log, self.port = list(map(str, arguments)), env, log, 0

    def start(self):
        command = [sys.executable, "-m", "frontlist", "serve", *self.arguments]
        self.process = subprocess.Popen(
            [*command, f"--port={self.port}", "--json"],
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=self.env,
        )
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.get("/health/live")

    def get(self, path):
        with httpx.Client(verify=False, trust_env=False, timeout=600) as client:
            return client.get(self.url + path)

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)", self.get("/metrics").text, re.M)[1])


class ForkedServer(Server):
    """The same command, forked from a process that has done its imports and nothing else."""

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["benchmarks.preloaded"])
        self.port = self.port or free_port()
        self.url, words = f"http://127.0.0.1:{self.port}", [*self.arguments, f"--port={self.port}"]
        self.process = context.Process(target=_serve, args=(words, self.log.name))
        self.process.start()
        wait_for(self._answers)

    def kill(self):
        self.process.kill()
        self.process.join()

    def _answers(self):
        assert self.process.is_alive(), "the server did not start"
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
        except ConnectionError:
            return False
        return self.get("/health/live").is_success


def _serve(words, log):
    from frontlist.cli import app

    for stream in 1, 2:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    app(["serve", *words])
