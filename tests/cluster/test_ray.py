"""Real Ray processes. Each fit is a command of its own, as Ray keeps state in its process."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest
from polars.testing import assert_frame_equal

import frontlist as fl
from benchmarks import nodes
from frontlist.cluster import connection


def start(line):
    command = [sys.executable, "-m", "frontlist", *line.split(), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    joins = connection.LOOPBACK if "--cluster" in line else {}
    return subprocess.Popen(command, env=os.environ | joins, text=True, **pipes)


def result_of(child, status=0):
    output, errors = child.communicate(timeout=300)
    assert child.returncode == status, errors
    return errors if status else json.loads(output)


def test_two_nodes_survive_a_lost_worker(ratings, in_files, tmp_path):
    folder, saved = in_files(ratings.log), tmp_path / "saved"
    ratings.users.write_csv(tmp_path / "users.csv")
    with nodes.two_nodes() as (address, pids):
        line = (
            f"fit {folder} --users {tmp_path}/users.csv --cluster {address} --rank 2 --sweeps 150"
        )
        child = start(
            f"{line} -o {tmp_path}/hurt.model --checkpoints {saved} --checkpoint-seconds 0.3",
        )
        while len(list(saved.glob("*.checkpoint"))) < 2 and child.poll() is None:
            time.sleep(0.02)
        [worker] = nodes.workers(pids[1])
        worker.kill()
        costs = result_of(child)["cluster"]
        assert (costs["partitions"], costs["restarts"]) == (2, 1)
        result_of(start(f"{line} -o {tmp_path}/whole.model"))

        (folder / "part-2.parquet").write_text("not a table")
        child = start(f"{line} -o {tmp_path}/none.model")
        assert "part-2.parquet cannot be read" in result_of(child, status=2)

    pairs = ratings.pairs(500)
    hurt, whole = (fl.load(tmp_path / f"{name}.model").predict(pairs) for name in ("hurt", "whole"))
    assert_frame_equal(hurt, whole, check_exact=True)
    assert (whole["mean"] - whole["truth"]).std() < 1.1 * (
        ratings.model.predict(pairs)["mean"] - pairs["truth"]
    ).std()
    assert not list(saved.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs to see every socket's process")
def test_a_local_cluster_listens_on_loopback_only(ratings, in_files, tmp_path):
    child = start(
        f"fit {in_files(ratings.log)} --partitions 2 --rank 1 --sweeps 30 -o {tmp_path}/a.model"
    )
    addresses = set()
    while child.poll() is None:
        own = {process.pid for process in nodes.descendants(child.pid)}
        addresses |= {each.laddr.ip for each in psutil.net_connections("tcp") if each.pid in own}
        time.sleep(0.3)
    assert result_of(child)["events"] == len(ratings.log)
    assert {each.removeprefix("::ffff:") for each in addresses} == {"127.0.0.1"}


def test_a_local_cluster_contacts_loopback_only(tmp_path):
    """strace records every address, in a network namespace from which nothing can get out."""
    isolated = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    if not tools or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and the right to make a network namespace")
    script = """if True:
        import time
        from frontlist.cluster.connection import connected
        with connected("local"):
            import ray
            ray.get(ray.remote(lambda: 1).remote())
            time.sleep(3)  # Ray asks for metadata a moment after it starts.
    """
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    recorder = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", tmp_path / "calls"]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, *with_loopback, *recorder, sys.executable, "-c", script]
    subprocess.run(command, check=True, timeout=300)
    recorded = (tmp_path / "calls").read_text()
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', recorded)
    assert set(addresses) == {"127.0.0.1"}


def test_quick_refusals(tmp_path, monkeypatch):
    def refused(cause, model=None, **options):
        with pytest.raises(fl.InputError, match=cause):
            fl.fit_on_cluster(model or fl.RLFM(), "log", tmp_path / "a.model", **options)

    refused("and not flda", fl.FLDA())
    refused("local or HOST:PORT", cluster="head")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        refused(f"{address} cannot be reached", cluster=address)
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    refused(r"pip install '\.\[cluster\]'")
