import sys

import pytest

from frontlist.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["frontlist", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return call
