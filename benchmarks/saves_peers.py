"""`implicit` ALS and LightFM WARP on citeulike: tuned on the tuning split, then tested once."""

import time

from implicit.als import AlternatingLeastSquares
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.common import header, row
from benchmarks.saves import articles, tasks

TUNING_USERS = 2  # every second one


def als(task, every, epochs, **settings):
    model = AlternatingLeastSquares(
        iterations=epochs[-1], random_state=0, num_threads=1, **settings
    )
    model.fit(sparse.csr_matrix(task.train), show_progress=False)
    items = model.item_factors[task.pool]
    yield epochs[-1], task.ndcg(lambda users: model.user_factors[users] @ items.T, every)


def warp(task, every, epochs, words=False, **settings):
    """New articles are left out of the fit, or they would be sampled as negatives."""
    from lightfm import LightFM

    known = slice(None)
    if len(task.pool) < task.train.shape[1]:
        known = task.train.sum(axis=0).nonzero()[0]
    train, features = sparse.coo_matrix(task.train[:, known]), None
    if words:
        features = TfidfVectorizer(min_df=2, sublinear_tf=True)
        features = features.fit_transform(articles()["text"])
    model, done = LightFM(loss="warp", random_state=0, **settings), 0
    for total in epochs:
        model.fit_partial(
            train, item_features=features[known] if words else None, epochs=total - done
        )
        biases, items = (each[task.pool] for each in model.get_item_representations(features))
        done = total

        def score(users, items=items, biases=biases):
            return model.user_embeddings[users] @ items.T + biases

        yield total, task.ndcg(score, every)


def tune(name, peer, splits, epochs, start, *steps):
    """Try each step's changes on the best settings so far."""
    tuning, test = splits
    best = 0, start, 0
    for changes in [{}], *steps:
        for settings in [best[1] | change for change in changes]:
            for count, value in peer(tuning, TUNING_USERS, epochs, **settings):
                row(name, "tuning", settings, count, f"{value:.4f}", "")
                best = max(best, (value, settings, count), key=lambda each: each[0])
    started = time.process_time()
    [(count, value)] = peer(test, 1, [best[2]], **best[1])
    row(name, "**test**", best[1], count, f"{value:.4f}", f"{time.process_time() - started:.0f}")


def main():
    header("Peer", "Split", "Settings", "Epochs", "nDCG@10", "CPU seconds")
    tune(
        "ALS", als, tasks(), [12], {"factors": 256, "alpha": 200, "regularization": 100},
        [{"factors": 64}, {"factors": 128}],
        [{"regularization": 30}, {"regularization": 200}],
        [{"alpha": 60}, {"alpha": 500}],
        [{"factors": 512}],
    )  # fmt: skip
    tune(
        "LightFM, words, new articles", warp, tasks(new_articles=True), [10, 20, 30],
        {"no_components": 128, "words": True, "max_sampled": 10},
        [{"max_sampled": 50, "learning_rate": 0.1, "item_alpha": 1e-5, "user_alpha": 1e-5}],
    )  # fmt: skip
    tune(
        "LightFM", warp, tasks(), [10, 20, 40], {"no_components": 64, "max_sampled": 50},
        [{"item_alpha": 1e-4, "user_alpha": 1e-4}],
        [{"no_components": 192}],
    )  # fmt: skip


if __name__ == "__main__":
    main()
