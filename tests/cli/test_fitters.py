import json

import frontlist as fl


def test_fit_passes_the_division_to_the_books_methods(command, clicks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clicks.log[:2000].write_csv("log.csv")
    line = (
        "fit log.csv -o a.model --rank 1 --threads 1 --partitions 2 --partition-by event --runs 3"
    )
    assert json.loads(command(f"{line} --method ars --json"))["partitions"] == 2
    model = fl.load("a.model")
    assert (model.method, model.partition_by, model.runs) == ("ars", "event", 3)
    assert "runs needs partitions and one of the methods" in command(line, status=2)


def test_options_that_would_do_nothing_are_refused(command):
    line = "fit log.csv -o a.model"
    assert "needs --partitions or --cluster" in command(f"{line} --partition-by item", 2)
    assert "names 'rank' twice" in command(f"{line} --set rank=1 --set rank=2", 2)
