from concurrent.futures import ThreadPoolExecutor

import pytest


def test_clicks_and_non_clicks_are_learned_together_after_the_wait(start, location):
    with start(location) as site:
        answer = site.post("recommend", {"user": 7, "k": 2, "candidates": ["a", "b"]})
        assert set(answer["items"][0]) == {"item", "position", "score", "sd", "probability"}
        site.post("feedback", [{"decision": answer["decision"], "item": "a"}])
        site.wait(59)
        assert site.score("a") == answer["items"][0]["score"]
        assert site.export().is_empty()
        assert len(site.export(include_open=True)) == 2
        site.wait(1)
        assert site.score("a") > site.score("unseen") > site.score("b")


def test_a_missing_rating_is_not_a_zero(start, ratings):
    with start(model=ratings.model) as site:
        [before] = site.post("recommend", {"user": "u1", "candidates": ["i1"]})["items"]
        site.wait(100)
        answer = site.post("recommend", {"user": "u1", "candidates": ["i1"]})
        assert answer["items"][0]["score"] == before["score"]
        rating = {"decision": answer["decision"], "item": "i1", "type": "rating", "value": 9}
        site.post("feedback", [rating])
        site.wait(100)
        assert site.score("i1", user="u1") > before["score"]
        assert site.export()["response"].to_list() == [9]


def test_each_kind_of_stray_feedback_is_named_and_counted(start, location):
    with start(location) as site:
        decision = site.post("recommend", {"candidates": ["a", "b", "c"]})["decision"]
        click, event = {"decision": decision, "item": "a"}, {"id": 1, "item": "z", "response": 1}
        forged = decision[:3] + "0" * 15, "0" + decision, "x", "9" * 40, "1-a"
        strays = [{**click, "item": "z"}, *({**click, "decision": each} for each in forged)]
        receipt = site.post("feedback", [click, click, event, event, *strays])
        assert (receipt["accepted"], receipt["duplicate"]) == (2, 2)
        assert [r["reason"] for r in receipt["refused"]] == ["not_shown"] + ["unknown_decision"] * 5
    with start(location) as site:
        site.wait(100)
        receipt = site.post("feedback", [click, event, {**click, "item": "b"}])
        assert (receipt["duplicate"], receipt["accepted"], receipt["late"]) == (2, 1, 1)
        site.wait(24 * 3600)
        assert site.post("feedback", [{**click, "item": "c"}])["refused"][0]["reason"] == "expired"
        metrics = site.client.get("/metrics").text
        for result, count in ("duplicate", 2), ("late", 1), ("expired", 1):
            assert f'frontlist_feedback_total{{result="{result}"}} {count}' in metrics
        assert dict(site.export()["item", "response"].rows()) == {"a": 1, "b": 1, "c": 0, "z": 1}


def test_retries_at_the_same_moment_count_once(start, location):
    batch = [{"id": n, "item": "a", "response": n % 2} for n in range(50)]
    with start(location) as site, ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda n: site.post("feedback", batch[n:]), range(7, -1, -1)))
        assert sum(each["accepted"] for each in receipts) == len(site.export()) == 50


def test_named_outcomes_add_up_and_never_take_a_role(start):
    with start() as site:
        visit = {"features": {"time": "night", "device": "phone"}, "candidates": ["a", "b"]}
        shown = {"decision": site.post("recommend", visit)["decision"], "item": "a"}
        outcomes = [{"id": n, "type": "seconds", "value": 20} for n in (1, 2, 2)]
        site.post("feedback", [shown | each for each in [*outcomes, {"type": "reward"}]])
        site.wait(60)
        log = site.export().sort("item")
    assert log["seconds", "outcome_reward", "response"].rows() == [(40, 1, 0), (0, 0, 0)]
    assert log["feature_time", "device"].row(0) == ("night", "phone")


@pytest.mark.parametrize(("require", "unreported"), [("false", 1), ("true", 0)])
def test_an_item_that_was_not_seen_is_not_a_non_click(start, require, unreported):
    with start(config=f"require_seen = {require}") as site:
        decision = site.post("recommend", {"candidates": ["a", "b", "c"]})["decision"]
        site.post("recommend", {"candidates": ["d"]})
        seen = {"decision": decision, "item": "b", "type": "seen"}
        site.post("feedback", [seen, {"decision": decision, "item": "a"}])
        site.wait(60)
        assert site.score("a") > site.score("c") == site.score("new") > site.score("b")
        assert (site.score("d") < site.score("new")) == unreported
        weights = dict(site.export()["item", "weight"].rows())
    assert weights == {"a": 1, "b": 1, "c": 0, "d": unreported}


def test_one_user_can_teach_only_so_much_online_and_in_a_rebuild(start, tmp_path):
    def events(count):
        return [{"user": "bot", "item": "a", "response": n % 2} for n in range(count)]

    with start(tmp_path / "few", config="user_cap = 10") as site:
        site.post("feedback", events(10))
        expected = site.score("a")
    with start(config="user_cap = 10") as site:
        site.post("feedback", events(500))
        assert site.score("a") == expected
        site.send("DELETE", "users/another")
        site.wait()
        assert site.score("a") == expected
        assert len(site.export()) == 500


def test_an_alarm_is_raised_while_only_clicks_come(start):
    with start() as site:
        site.post("feedback", [{"user": n, "item": "a", "response": 1} for n in range(100)])
        assert site.client.get("/health/ready").json()["alarms"] == ["only_clicks"]
        assert 'frontlist_alarm{alarm="only_clicks"} 1' in site.client.get("/metrics").text
        site.post("feedback", [{"item": "a", "response": 0}])
        assert site.client.get("/health/ready").json()["alarms"] == []


def test_a_login_takes_over_its_cookie(start, clicks):
    with start(model=clicks.model) as site:
        site.put("users", [{"user": "cookie", "group": "b"}])
        site.post("feedback", [{"user": "cookie", "item": "i1", "response": 1}])
        learned = site.score("i2", user="cookie")
        assert site.score("i2", user="ann") != learned
        site.post("links", [{"cookie": "cookie", "user": "ann"}])
        assert site.score("i2", user="ann") == site.score("i2", user="cookie") == learned
        assert "i1" not in site.items(user="ann", k=100)
        assert site.export()["user"].to_list() == ["ann"]
