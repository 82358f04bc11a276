import threading

import polars as pl
import pytest

import frontlist as fl
from benchmarks.servers import wait_for
from frontlist.data import embeddings
from frontlist.data.embedder import Embedder

STORY = {"item": "a", "title": "Fares rise", "url": "https://news.example/a", "tags": ["x", "y"]}


def shown(site, **request):
    answer = site.post("recommend", {"fields": ["title", "url"], **request})
    return [each["fields"] for each in answer["items"]]


def test_an_added_headline_is_tested_kept_for_its_reader_and_follows_its_item(start, location):
    with start(location) as site:
        site.put("items", [STORY, {"item": "b", "title": "Other"}])
        own, added = site.post("headlines", {"item": "a", "title": " What you will  pay"})
        assert (own["added"], added["added"], added["title"]) == (False, True, "What you will pay")
        assert added["chance_of_best"] == pytest.approx(0.5, abs=0.02)
        readers = [{kind: f"r{n}"} for kind in ("user", "session") for n in range(12)]
        first = [sorted(site.items(**reader)) for reader in readers]
        assert set(map(tuple, first)) == {("a", "b"), (added["item"], "b")}
        again = {"item": added["item"], "title": "Fares rise"}
        assert "already" in site.client.post("/v1/headlines", json=again).text
        assert site.client.delete("/v1/headlines?item=a").status_code == 404

    with start(location) as site:
        counts = {"a": 10, added["item"]: 100}
        events = [
            {"item": item, "response": int(n < clicks), "user": f"{item} {n}"}
            for item, clicks in counts.items()
            for n in range(300)
        ]
        site.post("feedback", events)
        assert [sorted(site.items(**reader)) for reader in readers] == first
        assert site.send("GET", "headlines?item=a")[1]["chance_of_best"] > 0.99

        site.put("items", [STORY | {"url": "https://news.example/moved"}])
        assert shown(site, candidates=[added["item"]]) == [
            {"title": "What you will pay", "url": "https://news.example/moved"}
        ]
        ban = site.post("overrides", {"item": "a", "action": "ban"})
        assert (site.items(), site.send("GET", "status")["live"]) == (["b"], 1)
        site.send("DELETE", f"overrides/{ban['id']}")
        site.send("DELETE", "items/a")
        assert site.items() == ["b"]


def test_a_text_is_embedded_once_and_not_in_a_request(start, monkeypatch):
    titles = ["Striker scores", "Tennis champion retires", "Marathon record", "Goalkeeper saves"]
    titles += [
        "Basketball playoffs",
        "Rugby captain",
        "Baking bread",
        "Lentil soup",
        "Pasta sauces",
    ]
    titles += ["Roasting vegetables", "Chocolate cake", "Pizza dough"]
    items = pl.DataFrame({"item": [f"i{n}" for n in range(12)], "title": titles})
    log = items.select("item", clicks=pl.Series([90] * 6 + [20] * 6), views=1000)
    encode = {"title": "embedding,model=Xenova/all-MiniLM-L6-v2"}
    model = fl.Popular().fit(fl.read(log, items=items, encode=encode))
    embed, texts, may_embed = Embedder.embed, [], threading.Event()

    def counted(self, given):
        assert may_embed.wait(60)
        texts.extend(given)
        return embed(self, given)

    monkeypatch.setattr(Embedder, "embed", counted)
    rows = [{"item": "sport", "title": "Football final"}, {"item": "food", "title": "Risotto"}]
    with start(model=model) as site:
        candidate = {"item": "own", "features": {"title": "Football goals"}}
        assert site.items(candidates=[candidate]) == ["own"]
        by_words = site.score("own")
        may_embed.set()
        wait_for(lambda: site.score("own") > 1.1 * by_words, 20)
        for _ in range(2):
            site.put("items", [*rows, {"item": "copy", "title": "Lentil soup"}, {"item": "bare"}])
        scores = [site.score(item) for item in ("sport", "food", "own")]
        assert scores[0] > 1.2 * scores[1]
        assert site.items(related_to="food", k=1, candidates=["i0", "i1", "i8"]) == ["i8"]
    assert texts == ["Football goals", "Football final", "Risotto"]

    def refuse(*_):
        raise fl.InputError("it needs the text extra")

    monkeypatch.setattr(embeddings, "load_embedder", refuse)
    with start(model=model) as site:
        assert [site.score(item) for item in ("sport", "food", "own")] == scores
        answer = site.client.put("/v1/items", json=[{"item": "new", "title": "Unseen"}])
        assert answer.is_client_error
        assert "text extra" in answer.text
        site.import_log(fl.read(log.with_columns(time=site.clock.now - 60)))
        site.retrained(force=True)
        assert len(site.send("GET", "models")["default"]["versions"]) == 2
        assert site.score("sport") > 1.2 * site.score("food")
