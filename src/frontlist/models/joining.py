"""One model from the fits of a team's members, who each had some of the users or of the items."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from frontlist.data.dataset import Dataset
from frontlist.data.ids import Index
from frontlist.models.latent.parameters import Population
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Ints


class Joining:
    """For the leader. `named` is how many of each member's own ids have events."""

    def __init__(
        self, data: Dataset, vocabularies: Sequence[Vocabulary], named: Sequence[int]
    ) -> None:
        self.side = f"{data.divided_by}s"
        names = [getattr(vocabulary, self.side) for vocabulary in vocabularies]
        whole = Index(name for own, count in zip(names, named, strict=True) for name in own[:count])
        self.rows: list[Ints] = [whole.add(own) for own in names]
        """For each member, where its rows are in the whole."""

        users, items = [], []
        for vocabulary, rows in zip(vocabularies, self.rows, strict=True):
            who = np.arange(len(vocabulary.users), dtype=np.int32).repeat(
                np.diff(vocabulary.seen_starts)
            )
            users.append(rows[who] if self.side == "users" else who)
            items.append(
                rows[vocabulary.seen_items] if self.side == "items" else vocabulary.seen_items
            )
        first = vocabularies[0]
        vocabulary = Vocabulary.assemble(
            first.layout,
            sum(vocabulary.events for vocabulary in vocabularies),
            whole if self.side == "users" else first.user_index,
            whole if self.side == "items" else first.item_index,
            data.whole_tables.get("item", data.items),
            np.concatenate(users),
            np.concatenate(items),
        )
        self.vocabulary = replace(vocabulary, facets=first.facets)

    def stacked(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Each member's array has a row for each of its ids, or for each that has events."""
        whole = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
        for rows, array in zip(self.rows, arrays, strict=True):
            whole[rows[: len(array)]] = array
        return whole

    def population(self, parts: Sequence[Population]) -> Population:
        fields = "means", "covariances", "prior_means", "spreads", "described"
        stacked = {name: self.stacked([getattr(each, name) for each in parts]) for name in fields}
        return replace(parts[0], **stacked)
