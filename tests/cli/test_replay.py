import json
from importlib.metadata import version
from pathlib import Path

import pytest

REPLAY = "replay log.csv --policy random"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    """Beside an export of two decisions, which each chose from two of three items."""
    monkeypatch.chdir(tmp_path)
    files = {
        "log": "decision,user,item,response,probability,bucket,model,item_age\n"
        "1,ann,a,1,0.5,main,m,new\n2,bob,b,0,0.5,main,m,new",
        "log.items": "item\na\nb\nc",
        "log.users": "user,age\nann,30\nbob,",
        "log.contexts": "context,depth\nhome,0",
        "log.pools": "decision,item\n1,a\n1,c\n2,b\n2,c",
        "own": "decision,item\n1,a\n2,b",
    }
    for name, text in files.items():
        Path(f"{name}.csv").write_text(text)

    def call(options=""):
        found = json.loads(command(f"{REPLAY} {options} --json"))
        return found["mean_pool"], " ".join(note for note in found["notes"] if "Took" in note)

    return call


def test_an_export_needs_only_its_log_and_says_what_it_took(run):
    pool, note = run()
    assert pool == 2
    assert note.endswith("--pools log.pools.csv, --users log.users.csv, --items log.items.csv.")


def test_a_given_table_takes_the_place_of_the_exports(run):
    pool, note = run("--pools own.csv")
    assert pool == 1
    assert "--pools" not in note


@pytest.mark.parametrize("users", ["user\nann", "user,age\nann,\neve,40", "user\n"])
def test_a_users_table_that_describes_nobody_in_the_log_is_not_taken(run, users):
    Path("log.users.csv").write_text(users)
    assert "--users" not in run()[1]


def test_nothing_is_taken_from_beside_another_log(run):
    Path("log.csv").write_text("decision,item,click,probability\n1,a,1,1")
    assert run() == (1, "")


def test_the_pools_of_an_older_export_are_refused(run, command):
    Path("log.pools.csv").write_text("decision,item\n1,a")
    assert "log.pools.csv has no pool for the decision '2'" in command(REPLAY, 2)


def test_a_log_without_probabilities_is_pointed_to_the_export(run, command):
    Path("log.csv").write_text("item,click\na,1")
    assert "`frontlist export`" in command(REPLAY, 2)


def test_the_version(command):
    assert command("--version") == f"frontlist {version('frontlist')}\n"
