"""What each metric is called in a report, and how to read it."""

from typing import NamedTuple

LOWER, HIGHER = "lower is better", "higher is better"
PREDICTIONS, OWN_ROWS, CATALOGUE, NEXT = GROUPS = (
    "Predictions",
    "Ordering each user's own test rows",
    "Ranking the whole catalogue",
    "Listing each reader's next read, while learning",
)


class Wording(NamedTuple):
    name: str
    meaning: str
    direction: str = HIGHER
    is_percent: bool = False
    group: str = PREDICTIONS

    @property
    def title(self) -> str:
        return self.name if self.name.startswith("nDCG") else self.name[0].upper() + self.name[1:]


_METRICS = {
    "log_loss": Wording("log loss", "the error of the predicted chance of a click", LOWER),
    "rmse": Wording("RMSE", "the root of the mean squared error", LOWER),
    "mae": Wording("MAE", "the mean size of an error", LOWER),
    "calibration": Wording("calibration", "observed over predicted clicks", "1 is best"),
    "bias": Wording("bias", "mean prediction less mean rating", "0 is best"),
    "auc": Wording("AUC", "how often a positive scores above a negative, 0.5 by chance"),
    "pr_auc": Wording("PR AUC", "the area under the curve of precision against recall"),
    "spearman": Wording("Spearman", "the correlation of ranks"),
    "kendall": Wording("Kendall", "how far pairs are in the right order"),
    "precision": Wording(
        "precision", "the share of a list that is positive", HIGHER, True, OWN_ROWS
    ),
    "recall": Wording("recall", "the share of positives that are listed", HIGHER, True, OWN_ROWS),
    "map": Wording("MAP", "the mean precision at each positive", group=OWN_ROWS),
    "ndcg": Wording("nDCG", "how near the top the positives are, from 0 to 1", group=OWN_ROWS),
    "coverage": Wording("coverage", "the share of items in some list", HIGHER, True, CATALOGUE),
    "hit_rate": Wording("hit rate", "the share of rows that make their user's list", HIGHER, True),
}


def wording_of(metric: str) -> Wording:
    """
    >>> wording_of("catalogue_ndcg@10").name, wording_of("l3").name
    ('nDCG at 10', 'L3 error')
    """
    name, _, length = metric.removeprefix("catalogue_").removeprefix("next_").partition("@")
    norm = Wording(f"{name.upper()} error", "that norm of the errors", LOWER)
    found = _METRICS.get(name, norm)
    group = {"catalogue": CATALOGUE, "next": NEXT}.get(metric.partition("_")[0], found.group)
    return found._replace(name=found.name + f" at {length}" * bool(length), group=group)
