"""`s3://` addresses, against a mock in a network namespace from which nothing can get out."""

import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import polars as pl
import pytest

import frontlist as fl

LOG = pl.DataFrame({"item": ["a", "b", "c"], "click": [1, 0, 0]})


class Bucket(SimpleHTTPRequestHandler):
    """Serves the folder `site` of the working directory."""

    def do_HEAD(self):
        if Path(self.translate_path(self.path)).is_dir():
            return self.send_error(404)
        return super().do_HEAD()

    def do_GET(self):
        if "prefix" not in (query := parse_qs(urlsplit(self.path).query)):
            return super().do_GET()
        files = [each for each in Path("site", *query["prefix"]).rglob("*") if each.is_file()]
        entries = "".join(
            f"<Contents><Key>{each.relative_to('site')}</Key>"
            f"<Size>{each.stat().st_size}</Size></Contents>"
            for each in sorted(files)
        )
        self.send_response(200)
        self.end_headers()
        body = f"<ListBucketResult><KeyCount>{len(files)}</KeyCount>{entries}</ListBucketResult>"
        return self.wfile.write(body.encode())


def read_from_the_mock():
    server = ThreadingHTTPServer(("127.0.0.1", 9000), Bucket)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # A command hands its addresses over as paths.
    for address in "s3://site/log/", "s3://site/log.csv", Path("s3://site/log"):
        events = fl.read(address).events
        assert sorted(zip(events.items.texts(), events.responses, strict=True)) == LOG.rows()
    with pytest.raises(fl.InputError, match="s3://site/none cannot be read: there is no such"):
        fl.read("s3://site/none")


def test_an_object_and_a_folder(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ["unshare", "ip"]))
    if not tools or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs ip and the right to make a network namespace")
    LOG.write_parquet(tmp_path / "site/log", partition_by="click")
    LOG.write_csv(tmp_path / "site/log.csv")
    settings = {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": str(tmp_path),
    }
    settings |= {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, *with_loopback, sys.executable, __file__]
    subprocess.run(command, check=True, timeout=120, cwd=tmp_path, env=settings)


def test_another_kind_of_address_is_refused_as_such():
    with pytest.raises(fl.InputError, match="only s3://"):
        fl.read("hdfs://log")


if __name__ == "__main__":
    read_from_the_mock()
