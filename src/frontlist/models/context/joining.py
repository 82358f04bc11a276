"""One context model from the fits of a team's members."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from frontlist.data.dataset import Dataset
from frontlist.models.context.parameters import LOW_BITS, FittedContext, Held, Pairs, pair_codes
from frontlist.models.joining import Joining
from frontlist.sampler.formula import Formula, Key


def joined(fitted: FittedContext, data: Dataset) -> FittedContext:
    """The leader gets the whole model, and the rest keep their own."""
    role = data.divided_by
    named = len(getattr(data.events, f"{role}s").names)
    if data.team.size == 1 or not (members := data.team.collect((fitted, named))):
        return fitted
    parts, counts = zip(*members, strict=True)
    joining = Joining(data, [part.roster for part in parts], counts)

    def held(key: Key, each: Sequence[Held]) -> Held:
        if role not in key:
            return each[0]
        if len(key) == 1:
            return Held(joining.population([one.population for one in each if one.population]))
        return Held(
            pairs=_pairs([one.pairs for one in each if one.pairs], key.index(role), joining)
        )

    terms = []
    for copies in zip(*(part.terms for part in parts), strict=True):
        keys = Formula(copies[0].products).keys
        blocks = map(held, keys, zip(*(copy.blocks for copy in copies), strict=True))
        terms.append(replace(copies[0], blocks=list(blocks)))
    calendar = fitted.calendar
    if calendar is not None and role == "user":
        habits = joining.stacked([part.calendar.habits for part in parts])
        calendar = replace(calendar, habits=habits)
    return replace(fitted, roster=joining.roster, terms=terms, calendar=calendar)


def _pairs(parts: Sequence[Pairs], divided_column: int, joining: Joining) -> Pairs:
    renumbered = []
    for part, rows in zip(parts, joining.rows, strict=True):
        columns = [part.codes >> 32, part.codes & LOW_BITS]
        columns[divided_column] = rows[columns[divided_column]]
        renumbered.append(pair_codes(*columns))
    order = np.argsort(codes := np.concatenate(renumbered))
    return replace(
        parts[0],
        codes=codes[order],
        means=np.concatenate([part.means for part in parts])[order],
        covariances=np.concatenate([part.covariances for part in parts])[order],
    )
