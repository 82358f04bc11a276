"""frontlist on citeulike at its default settings, and the peak memory of the run."""

import resource
import time

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.saves import articles, tasks
from frontlist.data.ids import IdColumn


def ndcg(model, task, every=1):
    learner = model.learner()
    pool = learner.items.add(list(map(str, task.pool)))

    def score(users):
        found = learner.separable(IdColumn.of_names(list(map(str, users))), pool)
        matches = (found.words[0] @ found.words[1].T).toarray() if found.words else 0
        return found.users @ found.items.T + matches

    return task.ndcg(score, every)


def main():
    header("Task", "Model", "nDCG@10", "CPU seconds", "Peak so far, MB")
    for new_articles, name, model, items in (
        (False, "rlfm", fl.RLFM(), articles()),
        (True, "rlfm", fl.RLFM(), articles()),
        (True, "TF-IDF matching", fl.baselines.Cosine(), articles()),
        (False, "rlfm without the words", fl.RLFM(), articles().select("item")),
    ):
        _, task = tasks(new_articles)
        started = time.process_time()
        model.fit(fl.read(task.log(), items=items))
        spent, peak = (
            time.process_time() - started,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        kind = "New articles" if new_articles else "Held-out saves"
        row(kind, name, f"{ndcg(model, task):.4f}", f"{spent:.0f}", peak // 1024)


if __name__ == "__main__":
    main()
