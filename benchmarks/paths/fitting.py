"""Reading, the sampled models, and their predictions and lists. Fits take 4 sweeps."""

from functools import partial

import frontlist as fl
from benchmarks.paths.cases import case
from frontlist.models.registry import create

SWEEPS = 4


def tables(site, ending="parquet"):
    log, users, items = (site / f"{name}.{ending}" for name in ("log", "users", "items"))
    return [log, "--users", users, "--items", items]


@case("read CSV", "Python")
def _(site):
    return partial(fl.read, *(site / f"{name}.csv" for name in ("log", "users", "items")))


@case("read Parquet", "Python")
def _(site):
    return site.read


def fit(name, settings, site):
    return partial(create(name, settings | {"sweeps": SWEEPS}).fit, site.read())


for label, name, settings in (
    ("rlfm", "rlfm", {}),
    ("rlfm, gaussian", "rlfm", {"family": "gaussian"}),
    ("rlfm, ordinal", "rlfm", {"family": "ordinal"}),
    ("rlfm, implicit", "rlfm", {"family": "implicit"}),
    ("rlfm, mcem", "rlfm", {"method": "mcem"}),
    ("bst", "bst", {}),
    ("time", "time", {}),
):
    case(f"fit {label}", "Python")(partial(fit, name, settings))


@case("fit rlfm", "command")
def _(site):
    return ["fit", *tables(site, "csv"), "--sweeps", SWEEPS, "-o", site / "out.model"]


@case("fit rlfm on a cluster", "command")
def _(site):
    return [
        "fit",
        *tables(site),
        "--sweeps",
        SWEEPS,
        "--cluster",
        "local",
        "-o",
        site / "out.model",
    ]


@case("load and save", "Python")
def _(site):
    path = site.model()
    return lambda: fl.load(path).save(site / "out.model")


def predict(name, online, site):
    return partial(fl.load(site.model(name)).predict, site / "log.parquet", online=online)


case("predict rlfm", "Python")(partial(predict, "rlfm", False))
case("predict rlfm online", "Python")(partial(predict, "rlfm", True))
case("predict bst", "Python")(partial(predict, "bst", False))
case("predict bst online", "Python")(partial(predict, "bst", True))


@case("predict rlfm", "command")
def _(site):
    return ["predict", site.model(), site / "log.csv", "-o", site / "out.csv"]


@case("inspect", "command")
def _(site):
    return ["inspect", site.model()]
