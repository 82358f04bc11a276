"""How the reports and the console look: one stylesheet, one palette, and `numbers`."""

from functools import cache
from importlib.resources import files

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")


@cache
def stylesheet() -> str:
    return files(__package__).joinpath("style.css").read_text("utf-8")
