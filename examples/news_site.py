"""A news site of static pages and a feed. Its only code for frontlist is the script tag.

python examples/news_site.py
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from html import escape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HEADLINES = [
    ("Town", "Harbour bridge to close for six weeks of repairs"),
    ("Sport", "Rovers reach the cup final with a last-minute header"),
    ("Business", "Ferry firm orders two electric boats"),
    ("Culture", "The old cinema reopens with a silent film"),
    ("Town", "Council puts off its vote on parking charges"),
    ("Sport", "Rowing club names its crew for the regatta"),
    ("Business", "Market traders ask for a roof"),
    ("Culture", "A lost diary turns up in the library's attic"),
    ("Town", "Seal pup found asleep outside the bakery"),
    ("Sport", "Marathon route moves to the sea front"),
    ("Business", "Shipyard takes on forty apprentices"),
    ("Culture", "Summer festival announces its first bands"),
]
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
  body {{ font: 18px/1.5 Georgia, serif; max-width: 40rem; margin: 2rem auto; padding: 0 1rem }}
  li {{ margin: .5rem 0; overflow-wrap: anywhere }}
</style>
<a href="/">The Harbour Post</a>
<h1>{title}</h1>
{body}
<script async src="{service}/frontlist.js"></script>
"""
LIST = """<h2>{heading}</h2>
<ol data-frontlist="{module}" {more}>
  <template><li><a data-field="title"></a> <small data-field="section"></small></li></template>
  {links}
</ol>
"""


def write_site(folder, site, service, headlines=HEADLINES):
    """Each list holds the newest stories until the script fills it."""
    paths = [f"/story-{n}.html" for n in range(len(headlines))]
    sections, titles = ([escape(text) for text in part] for part in zip(*headlines, strict=True))
    links = [f'<li><a href="{paths[n]}">{title}</a>' for n, title in enumerate(titles)]

    def write(name, title, body):
        (folder / name).write_text(PAGE.format(title=title, body=body, service=service), "utf-8")

    def listing(heading, module, own, more=""):
        return LIST.format(heading=heading, module=module, more=more, links="\n  ".join(own))

    front = listing("Top stories", "top", links[:4]) + listing("More", "more", links[4:7])
    write("index.html", "Today", front)
    entries = []
    for n, (path, section, title) in enumerate(zip(paths, sections, titles, strict=True)):
        others = listing("Read next", "next", (links[:n] + links[n + 1 :])[:3], "data-related")
        write(path[1:], title, f"<p>This is a made-up story.</p>\n{others}")
        published = formatdate(time.time() - 1800 * (n + 1), usegmt=True)
        entries.append(
            f'<item><title>{title}</title><link>{site}{path}</link><guid isPermaLink="false">{n}'
            f"</guid><category>{section}</category><pubDate>{published}</pubDate></item>"
        )
    channel = f"<channel><title>The Harbour Post</title>{''.join(entries)}</channel>"
    (folder / "feed.xml").write_text(f'<rss version="2.0">{channel}</rss>', "utf-8")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def serve_folder(folder, port=0):
    server = ThreadingHTTPServer(("127.0.0.1", port), partial(QuietHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server, f"http://127.0.0.1:{server.server_port}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="the site's")
    parser.add_argument("--service-port", type=int, default=8000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as pages, tempfile.TemporaryDirectory() as data:
        _, site = serve_folder(pages, options.port)
        write_site(Path(pages), site, service := f"http://127.0.0.1:{options.service_port}")
        print(f"The site is at {site}, and its console will be at {service}", flush=True)
        command = [sys.executable, "-m", "frontlist", "serve", "--data", data]
        command += ["--feed", f"{site}/feed.xml", "--origin", site]
        command += ["--port", str(options.service_port), "--learn-after", "5"]
        with subprocess.Popen(command) as running:
            with suppress(KeyboardInterrupt):
                running.wait()
            running.terminate()


if __name__ == "__main__":
    main()
