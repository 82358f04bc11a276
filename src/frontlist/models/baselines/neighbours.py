"""User-user and item-item collaborative filtering."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frontlist.errors import InputError
from frontlist.models.baselines.averages import ItemMean, item_means
from frontlist.models.baselines.base import Baseline, Training
from frontlist.models.ranking import kernel_layout
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.neighbours import Likeness, Neighbours
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.settings import require_numbers, require_whole
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel

MOST_PRODUCTS, MOST_KEPT = 200_000_000_000, 200_000_000


@dataclass
class NeighbourSettings(Baseline):
    """What the neighbourhood methods share.

    Args:
        neighbours: How many of the nearest that have a response take part in a prediction.
        kept: How many nearest ones each entity stores.
        significance: A correlation over `n` shared responses is multiplied by `min(n/this, 1)`.
        damping: Added to the sum of the weights, which pulls a weak prediction toward the mean.
    """

    neighbours: int = 40
    kept: int = 1000
    significance: float = 50.0
    damping: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, neighbours=(1, 10**6), kept=(1, 10**6))
        require_numbers(self, significance=(1, 1e9), damping=(0, 1e9))

    def nearest(
        self, deviations: sparse.csr_array, by_cosine: bool, likeness: Likeness | None = None
    ) -> SparseRows:
        """Each row's nearest rows, by correlation over shared columns or by the cosine."""
        count = deviations.shape[0]
        self._require_size(deviations, likeness is not None)
        own, others = kernel_layout(deviations), kernel_layout(deviations.T.tocsr())
        lengths = np.sqrt(deviations.power(2).sum(axis=1))[: count * by_cosine].astype(np.float32)
        sums, met = np.zeros((count, 4), np.float32), np.empty(count + 1, np.uint32)
        keys, bonus, kept = np.empty((count, 2), np.uint32), np.zeros(0, np.float32), []
        share = 0.0 if likeness is None else likeness.share
        if likeness is not None:
            vectors = likeness.with_events.get(np.arange(count))
            terms = vectors.T.tocsr()
        for row in range(count):
            if likeness is not None:
                bonus = share * (vectors[row : row + 1] @ terms).toarray()[0]
            found = _similarities(
                row, *own, *others, lengths, self.significance, 1 - share, bonus, sums, met,
                keys.view(np.float32), keys,
            )  # fmt: skip
            # A positive float's bits sort as it does, so each sorts with its row attached.
            kept.append(np.sort(keys[:found].view("<u8")[:, 0])[: -self.kept - 1 : -1].copy())
        pairs = np.concatenate([np.zeros(0, "<u8"), *kept]).view(np.int32).reshape(-1, 2)
        layout = pairs[:, 1].view(np.float32), pairs[:, 0], np.cumsum([0, *map(len, kept)])
        return SparseRows.of(sparse.csr_array(layout, (count, count)))

    def _require_size(self, deviations: sparse.csr_array, meets_all: bool) -> None:
        """Each row meets every row that shares a column with it."""
        count, sharing = deviations.shape[0], np.bincount(deviations.indices)
        met = np.diff(np.append(0, sharing[deviations.indices].cumsum())[deviations.indptr])
        met = np.maximum(met, count * meets_all)
        products, kept = int(met.sum()), int(np.minimum(met, min(self.kept, count)).sum())
        if products > MOST_PRODUCTS:
            raise InputError(
                f"{self.name} needs {products:,} products, and the limit is {MOST_PRODUCTS:,}. "
                "Fit on fewer events, or use als"
            )
        if kept > MOST_KEPT:
            raise InputError(
                f"{self.name} could keep {kept:,} neighbours, and the limit is {MOST_KEPT:,}. "
                f"Keep fewer, as in --set kept={max(MOST_KEPT // count, 1)}"
            )


@dataclass
class ItemNeighbours(NeighbourSettings):
    """An item's mean, plus the user's deviations on similar items.

    Args:
        feature_share: How much of a similarity is the cosine of the two's features.
    """

    name = "item-knn"

    feature_share: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, feature_share=(0, 1))

    def build(self, training: Training) -> Sum:
        by_user, likeness = isinstance(self, UserNeighbours), None
        by_sum, named = training.family == "implicit", training.named()
        means: list[Floats]
        if by_sum:
            deviations = named.totals(named.weights).sign()
            means = [np.zeros(count) for count in training.shape]
        else:
            users, weights = named.users, named.weights
            totals = (
                np.bincount(users, each, training.shape[0])
                for each in (weights * named.responses, weights)
            )
            sums, counts = totals
            means = [np.where(counts > 0, sums / np.maximum(counts, 1e-300), training.mean)]
            means.append(item_means(training, training.mean))
            centres = means[0][users] if by_user else means[1][named.items]
            deviations = mean_by_pair(named, named.responses - centres)
        own, other = means if by_user else means[::-1]
        deviations = deviations if by_user else deviations.T.tocsr()
        if self.feature_share:
            design = training.sides()[not by_user]
            if not design.encoder.columns:
                raise InputError(f"feature_share needs {'--users' if by_user else '--items'}")
            likeness = Likeness(
                design.encoder, self.feature_share, self.kept, SparseRows.of(deviations[:0])
            )
            vectors = likeness.vectors(design.known, len(design.described))
            likeness.with_events = SparseRows.of(vectors[: len(own)])
        scorer = Neighbours(
            by_user, self.nearest(deviations, by_sum, likeness),
            SparseRows.of(deviations.T.tocsr()),
            DenseRows.of(own[:, None], np.nan),
            DenseRows.of(other[:, None], 0 if by_sum else training.mean),
            self.neighbours, None if by_sum else self.damping, likeness,
        )  # fmt: skip
        if likeness is not None:
            scorer.put_own(np.arange(len(design.described)), design.known)
        if not by_sum:
            return Sum.of(scorer)
        # Popularity breaks ties, as all scores are 0 for a user without history.
        return Sum.mix(np.array([1, 1e-4]), [Sum.of(scorer), ItemMean().build(training)], 0)


@dataclass
class UserNeighbours(ItemNeighbours):
    """A user's mean, plus similar users' deviations on the item."""

    name = "user-knn"


def mean_by_pair(named: Training, values: Floats) -> sparse.csr_array:
    """Users by items. A mean of 0 stays as an entry, since it is still a response."""
    sums = (named.weights * (values + 1j), (named.users, named.items))
    matrix = sparse.csr_array(sums, named.shape)
    means = (matrix.data.real / matrix.data.imag).astype(np.float32)
    return sparse.csr_array((means, matrix.indices, matrix.indptr), named.shape)


@kernel
def _similarities(
    row: int,
    starts: Ints,
    columns: Ints,
    values: Floats,
    across_starts: Ints,
    across_rows: Ints,
    across_values: Floats,
    lengths: Floats,
    significance: float,
    share: float,
    bonus: Floats,
    sums: Floats,
    met: Ints,
    similarities: Floats,
    keys: Ints,
) -> int:
    """Write each positive similarity beside its row, and return their count. `sums` stays zero."""
    work = np.int64(0)
    for n in range(starts[row], starts[row + 1]):
        work += np.int64(across_starts[columns[n] + 1] - across_starts[columns[n]])
    # Noting which rows were met costs more than scanning them all, unless few are.
    noting, count = work < len(sums) and not len(bonus), np.uintp(0)
    for n in range(starts[row], starts[row + 1]):
        x, span = values[n], slice(across_starts[columns[n]], across_starts[columns[n] + 1])
        others, ys = across_rows[span], across_values[span]
        for m in range(len(others)):
            other, y = others[m], ys[m]
            if noting:
                met[count] = other
                count += np.uintp(sums[other, 3] == 0)
            sums[other, 0] += x * y
            sums[other, 1] += x * x
            sums[other, 2] += y * y
            sums[other, 3] += np.float32(1)
    found = 0
    for n in range(int(count) if noting else len(sums)):
        other = met[n] if noting else np.uint32(n)
        if len(lengths):
            similarity = sums[other, 0] / (lengths[row] * lengths[other] + 1e-20)
        else:
            similarity = sums[other, 0] / np.sqrt(
                sums[other, 1] * np.float64(sums[other, 2]) + 1e-40
            )
            similarity *= min(sums[other, 3] / significance, 1.0)
        similarity = share * similarity + (bonus[other] if len(bonus) else 0.0)
        keys[found, 0], similarities[found, 1] = other, similarity
        found += similarity > 1e-9 and other != row
        for a in range(4):
            sums[other, a] = 0
    return found
