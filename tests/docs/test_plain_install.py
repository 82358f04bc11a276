"""The README's examples, in an environment that has frontlist and pandas but no `dev` extra."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.servers import wait_for

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(os.environ.get("FRONTLIST_PLAIN", ROOT / ".venv/plain")) / "bin"
WITH_PANDAS = """
import importlib.util, pandas as pd, frontlist as fl
assert importlib.util.find_spec("pytest") is None
assert fl.read(pd.DataFrame({"item": ["a", "b"]})).events.items.names == ["a", "b"]
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(not PROGRAMS.exists(), reason="needs `make .venv/plain.stamp`")
def test_the_readme_needs_no_dev_extra(files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    blocks = re.findall(
        r"^```([^\n]*)\n(.*?)^```$", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
    )
    script = "\n".join([WITH_PANDAS, *(text for kind, text in blocks if kind == "python")])
    lines = "".join(text for kind, text in blocks if kind == "sh").replace("\\\n", " ").splitlines()
    with ExitStack() as servers:
        for program, *words in filter(None, (shlex.split(line, comments=True) for line in lines)):
            if program == "curl":
                [path] = [word.partition(":8000")[2] for word in words if ":8000" in word]
                body = words[words.index("-d") + 1].encode() if "-d" in words else None
                method = words[words.index("-X") + 1] if "-X" in words else None
                request = urllib.request.Request(
                    f"http://127.0.0.1:{port}{path}", body, method=method
                )
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
            elif words[0] == "serve":
                command = [PROGRAMS / program, *words, "--port", str(port)]
                server = servers.enter_context(subprocess.Popen(command, cwd=tmp_path))
                servers.callback(server.terminate)
                wait_for(lambda: is_listening(port), 300)
            else:
                subprocess.run([PROGRAMS / program, *words], cwd=tmp_path, check=True)
        script = re.sub(r"(127.0.0.1|localhost):8000", f"127.0.0.1:{port}", script)
        subprocess.run([PROGRAMS / "python", "-c", script], cwd=tmp_path, check=True)
