"""The speed of embedding beside sentence-transformers, and of a list with and without vectors.

The peer needs torch, so give the Python of an environment that has it as the argument.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import data_folder, header, row
from benchmarks.headlines import EMBEDDING
from frontlist.data.embedder import load_embedder, pinned

PEER = """
import json, sys, time
import numpy as np
from sentence_transformers import SentenceTransformer

model, times = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu"), []
model.encode(["warm"] * 32)
for number, calls in enumerate(json.load(sys.stdin)):
    started = time.perf_counter()
    vectors = [model.encode(texts) for texts in calls]
    times.append(time.perf_counter() - started)
    np.save(f"{sys.argv[1]}/{number}.npy", np.vstack(vectors))
print(json.dumps(times))
"""


def against_peer(python, titles, plots):
    tasks = {
        "1,000 headlines": [titles[:1000]],
        "200 plots": [plots[:200]],
        "100 headlines, one at a time": [[each] for each in titles[:100]],
    }
    embedder = load_embedder(*pinned(EMBEDDING.partition("=")[2]))
    header("Texts", "frontlist, s", "sentence-transformers, s", "Ratio", "Lowest cosine")
    with tempfile.TemporaryDirectory() as folder:
        given = json.dumps(list(tasks.values())).encode()
        printed = subprocess.check_output([python, "-c", PEER, folder], input=given)
        for number, (name, calls) in enumerate(tasks.items()):
            started, theirs = time.perf_counter(), json.loads(printed)[number]
            vectors = np.vstack([embedder.embed(texts) for texts in calls])
            ours = time.perf_counter() - started
            cosine = (vectors * np.load(Path(folder) / f"{number}.npy")).sum(axis=1).min()
            row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", f"{cosine:.5f}")


def lists(frame):
    log, items = frame.select("item", "clicks", "views"), frame.select("item", "headline")
    versions = items.with_columns(variant_of=frame["test"])
    recommenders = {
        name: fl.Recommender(fl.Popular().fit(fl.read(log, items=table, encode={"headline": how})))
        for name, table, how in (
            ("Words", items, "text"),
            ("With the embedding", items, EMBEDDING),
            ("Words, and every item a version", versions, "text"),
        )
    }
    times = {name: [] for name in recommenders}
    for _ in range(500):
        for name, recommender in recommenders.items():
            started = time.perf_counter()
            recommender.recommend(k=10)
            times[name].append(time.perf_counter() - started)
    header(f"A list of 10 from {len(frame)} items", "Median µs")
    for name, each in times.items():
        row(name, f"{1e6 * np.median(each):.0f}")


if __name__ == "__main__":
    headlines = pl.read_parquet(data_folder("upworthy") / "headlines.parquet")
    movies = pl.read_parquet(data_folder("ml-1m") / "items-text.parquet")
    titles = headlines["headline"].unique(maintain_order=True).to_list()
    if len(sys.argv) > 1:
        against_peer(sys.argv[1], titles, movies["plot"].drop_nulls().to_list())
    lists(headlines.sort("test")[:500])
