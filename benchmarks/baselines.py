"""MovieLens: table 8.1, the ordinal family, text for new movies, and useless features."""

import sys

import numpy as np
import polars as pl
from scipy.special import ndtr

import frontlist as fl
from benchmarks.common import data_folder, header, movielens, row
from benchmarks.headlines import EMBEDDING
from frontlist.metrics import rmse
from frontlist.models.registry import create

BOOK = {
    "factor-only": 0.9422,
    "filterbot": 0.9517,
    "item-mean": 0.9726,
    "feature-only": 1.0906,
    "constant": 1.119,
}


def error(predicted):
    return rmse(predicted["response"].to_numpy(), predicted["mean"].to_numpy())


def table():
    header("Model", "RMSE", "Book")
    data, test = movielens("ml-1m")
    for name in *BOOK, "bilinear", "item-knn":
        row(name, f"{error(create(name, {}).fit(data).predict(test)):.4f}", BOOK.get(name, ""))


def level_loss(model, predicted):
    """A Gaussian model gives a level the mass that rounds to it."""
    if "p_1" in predicted.columns:
        chances = predicted.select(pl.col("^p_.*$")).to_numpy()
    else:
        mean, sd = predicted["mean", "sd"].to_numpy().T[:, :, None]
        below = ndtr((np.arange(1.5, 5) - mean) / np.hypot(sd, model.summary()["noise_sd"]))
        chances = np.diff(below, prepend=0, append=1)
    levels = predicted["response"].cast(int).to_numpy() - 1
    return -np.log(chances[np.arange(len(levels)), levels]).mean()


def ordinal():
    header("ml-100k, five folds", "RMSE", "Log loss")
    folds = [movielens("ml-100k", f"-{fold}") for fold in range(1, 6)]
    for settings in {"family": "gaussian"}, {"family": "ordinal"}:
        results = []
        for data, test in folds:
            predicted = (model := fl.RLFM(**settings).fit(data)).predict(test)
            results.append((error(predicted), level_loss(model, predicted)))
        row(*settings.values(), *(f"{each:.4f}" for each in np.mean(results, axis=0)))


def new_movies():
    """Fits on the training rows of three quarters of the movies, and scores the test rows."""
    folder, rng = data_folder("ml-1m"), np.random.default_rng(0)
    train, test, users, genres, text = (
        pl.read_parquet(folder / f"{name}.parquet")
        for name in ("train", "test", "users", "items", "items-text")
    )
    is_new = pl.col("item").is_in(rng.permutation(genres["item"])[: len(genres) // 4].tolist())
    is_stranger = ~pl.col("user").is_in(train["user"].unique().to_list())

    def shuffled(frame):
        return frame[rng.permutation(len(frame))].with_columns(frame[:, 0])

    def junk(frame):
        return frame.hstack(pl.DataFrame(rng.standard_normal((len(frame), 100))))

    header("Features", "All test rows", "New movies", "New users")
    for name, tables in {
        "Demographics and genres": (users, genres),
        "With plot, cast and year": (users, text),
        "With embeddings of plot and title too": (users, text),
        "With 100 junk columns in each table": (junk(users), junk(genres)),
        "None": (None, None),
        "Shuffled": (shuffled(users), shuffled(genres)),
    }.items():
        encode = {"plot": EMBEDDING, "title": EMBEDDING} if "embedding" in name else None
        data = fl.read(train.filter(~is_new), *tables, encode=encode)
        predicted = fl.RLFM().fit(data).predict(test)
        row(name, *(f"{error(predicted.filter(rows)):.4f}" for rows in (True, is_new, is_stranger)))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["table", "ordinal", "new_movies"]:
        globals()[part]()
