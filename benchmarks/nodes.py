"""A Ray cluster on loopback, and the processes that it runs."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from frontlist.cluster.connection import QUIET

# The `ray` command swaps 127.0.0.1 for the machine's address on the network, and listens there.
RAY_ON_LOOPBACK = """
import ray.scripts.scripts as command
from frontlist.cluster.connection import without_api_server
command.services.get_node_ip_address = lambda address=None: "127.0.0.1"
with without_api_server():
    command.main()
"""


@contextmanager
def two_nodes():
    """Two nodes of one core, each begun by `ray start`. Yields the head's address, and the pids."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    nodes = []
    common = "--block --num-cpus=1 --num-gpus=0 --object-store-memory=200000000"
    common += " --node-ip-address=127.0.0.1 --min-worker-port=0 --max-worker-port=0"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        head = f"--head --port={port} --include-dashboard=false --temp-dir={folder}"
        try:
            for number, role in enumerate([head, f"--address=127.0.0.1:{port}"]):
                with (log := Path(folder, f"{number}.txt")).open("w") as output:
                    node = subprocess.Popen(
                        [
                            sys.executable,
                            "-c",
                            RAY_ON_LOOPBACK,
                            "start",
                            *role.split(),
                            *common.split(),
                        ],
                        env=os.environ | QUIET | {"PYTHONUNBUFFERED": "1"},
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
                nodes.append(node)
                while "Ray runtime started" not in log.read_text():
                    assert node.poll() is None, log.read_text()
                    time.sleep(0.2)
            yield f"127.0.0.1:{port}", [node.pid for node in nodes]
        finally:
            for node in nodes:
                for process in descendants(node.pid):
                    with suppress(psutil.Error):
                        process.kill()
                node.wait()


def descendants(root):
    """A process and all below it."""
    with suppress(psutil.Error):
        return [psutil.Process(root), *psutil.Process(root).children(recursive=True)]
    return []


def workers(root):
    found = []
    for process in descendants(root):
        with suppress(psutil.Error):
            found += [process] * "".join(process.cmdline()).startswith("ray::Worker")
    return found
