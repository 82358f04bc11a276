"""Assembling a context model's terms, and collecting what the chain found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from frontlist.data.dataset import CONTEXT_ROLES, Dataset
from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import Index
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.incidence import incidence_features
from frontlist.models.context.design import Design
from frontlist.models.context.parameters import (
    LOW_BITS,
    BlockValues,
    FittedContext,
    FittedTerm,
    Pairs,
    pair_codes,
)
from frontlist.models.context.terms import CORE, DRIFT, ITEM, USER, Terms, bias
from frontlist.models.joining import Joining
from frontlist.models.latent.offsets import collect_offsets
from frontlist.models.latent.parameters import Population
from frontlist.models.latent.responses import odds_correction, response_family
from frontlist.models.rlfm.collecting import (
    ITEM_FORGETTING,
    USER_FORGETTING,
    population_of,
    with_latest_features,
)
from frontlist.models.sampled import Run, require_alike, start_side
from frontlist.numerics.arrays import Floats, Ints, pack
from frontlist.sampler.blocks import Block
from frontlist.sampler.chain import OVERRELAXATION, Chain, reheat
from frontlist.sampler.designs import distinct
from frontlist.sampler.effects import EffectTerm
from frontlist.sampler.factors import Side
from frontlist.sampler.families import Logistic
from frontlist.sampler.formula import Formula, Key, Product
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.local import LocalTerms, within
from frontlist.sampler.priors import Features, FixedPrior, RegressionPrior
from frontlist.sampler.products import ProductTerm
from frontlist.sampler.terms import Term, Working
from frontlist.sampler.workers import Workers

LARGE_LOG = 200_000


@dataclass(frozen=True)
class _Built:
    term: ProductTerm
    entities: dict[Key, Ints]
    """For each key, the rows of the whole log that the term's rows stand for."""
    context: int | None
    members: Ints | None


class ContextFit:
    """One run of the sampler. `local_contexts` each get a copy of the local products."""

    def __init__(
        self,
        design: Design,
        terms: Terms,
        local_contexts: list[int],
        family: str,
        who_rated_what: bool,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._design, self._family, self._rng = design, family, rng
        self._who_rated_what = who_rated_what
        self._response, self._centre, self._scale = response_family(
            design.data, family, design.order
        )
        shared = self._build(terms.products, None)
        local = [self._build(terms.local, context) for context in local_contexts]
        self._built = [shared, *local]
        self._effects = {key: self._effect(key) for key in terms.effects}
        self._is_separate = bool(local) and ITEM not in shared.entities

        listed: list[Term] = [shared.term, *self._effects.values()]
        if local:
            members = [each.members for each in local if each.members is not None]
            listed.append(LocalTerms([each.term for each in local], members, len(design.order)))
        self._linear: LinearTerm | None = None
        if (joined := design.regression.joined) is not None:
            fixed = 1 + bool(len(design.regression.slots))
            self._linear = LinearTerm(joined, fixed, rng.spawn(1)[0])
            listed.insert(0, self._linear)
        self.chain = Chain(self._response, listed, workers, rng)

    def run(self, sweeps: int, run: Run) -> FittedContext:
        if run.earlier is not None:
            self._start_from(run.earlier)

        def on_sweep(sweep: int) -> None:
            if sweep == sweeps // 5 and self._built[0].term.alignment.has_uneven_weights:
                reheat(self.chain)
            if sweep == sweeps // 5 and self._family == "gaussian":
                # Draws that fall on alternate sides of their mean average out several times sooner.
                self.chain.working.overrelaxation = OVERRELAXATION

        r_hat = run.sample(self.chain, sweeps, on_sweep)
        design, family = self._design, self.chain.family
        coefficients = np.zeros(1) if self._linear is None else self._linear.coefficients
        return FittedContext(
            design.vocabulary,
            design.situations,
            {name: each for name, each in design.names.items() if (name,) not in (USER, ITEM)},
            design.calendar,
            [*map(self._collect_products, self._built), *map(self._collect_effect, self._effects)],
            self._built[1].context if self._is_separate else None,
            design.context_is_item,
            collect_offsets(
                design.regression,
                coefficients,
                family.level + odds_correction(design.data, self._family),
            ),
            self._family,
            design.centres + design.scales * self._centre,
            design.scales * self._scale,
            family.noise_variance,
            r_hat if np.isfinite(r_hat) else None,
        )

    def _start_from(self, earlier: FittedContext) -> None:
        """Only the shared term's users, items and contexts carry over."""
        built, term = self._built[0], earlier.terms[0]
        require_alike("family", self._family, earlier.family)
        if term.products != built.term.formula.products:
            raise InputError(
                "the model to start from has other terms or another rank than this fit"
            )
        names = earlier.names | {"user": earlier.vocabulary.users, "item": earlier.vocabulary.items}
        for key, held in zip(built.term.formula.keys, term.blocks, strict=True):
            if held.population is not None:
                own = built.entities[key][built.entities[key] < self._design.sides[key[0]].named]
                rows = Index(names[key[0]]).find(self._design.names[key[0]])[own]
                population = held.population
                start_side(built.term.sides[key], rows, population.means, population.covariances)
        built.term.restored()
        self.chain.restart()

    def _build(self, products: list[Product], context: int | None) -> _Built:
        design, formula, response = self._design, Formula(products), self._response
        members = None if context is None else np.flatnonzero(design.columns["context"] == context)
        chosen = slice(None) if members is None else members
        numbered = {
            key: distinct(design.rows(key)[chosen], design.spread(key).events)
            for key in formula.keys
        }
        information = response.information()
        if isinstance(information, np.ndarray):
            information = information[chosen]

        def make_side(key: Key, cells: Ints) -> Side:
            (entities, own), streams = numbered[key], self._rng.spawn(3)
            features, size = self._features(key, entities), formula.sizes[key]
            kind, spread = FixedPrior if key == CORE else RegressionPrior, design.spread(key)
            prior = newcomers = kind(features, size, streams[0], None, spread.rows)
            if self._who_rated_what and key in (USER, ITEM) and {USER, ITEM} <= numbered.keys():
                other = numbered[ITEM if key == USER else USER][1]
                derived = incidence_features(own, other, int(self._rng.integers(2**31)), spread)
                prior = RegressionPrior(features, size, streams[1], derived, spread.rows)
            prior.start_at(formula.centre(key), formula.variances(key))
            if isinstance(response, Logistic) and members is None and key in (USER, ITEM):
                prior.start_bias_at(response.bias_variance(own, spread))
            return Side(Block(own, cells, prior, information, streams[2], spread.events), newcomers)

        rows = {key: own for key, (_, own) in numbered.items()}
        known: dict[Key, Floats] = {DRIFT: design.distances()} if DRIFT in rows else {}
        entities = {key: present for key, (present, _) in numbered.items()}
        # A context's block costs a design row for each event, and in a large log it moves little.
        is_large = design.events >= LARGE_LOG and not design.context_is_item
        seldom = (
            [key for key in rows if key[0] in CONTEXT_ROLES] if is_large and ITEM in rows else []
        )
        term = ProductTerm(formula, rows, make_side, known, seldom, design.spread)
        return _Built(term, entities, context, members)

    def _features(self, key: Key, entities: Ints) -> Features:
        if len(key) > 1 or key == CORE:
            return TableEncoder().encode(NO_COLUMNS, len(entities))
        features = self._design.sides[key[0]].features
        return Features(features.matrix[entities], features.groups)

    def _effect(self, key: Key) -> EffectTerm:
        codes, cells = self._design.pairs(key)
        # Each context has its own variance.
        groups = (codes & LOW_BITS) * (key[1] not in ("item", "bin", "spell"))
        return EffectTerm(
            cells, groups.astype(np.int32), self._rng.spawn(1)[0], self._design.spread(key)
        )

    def _collect_effect(self, key: Key) -> FittedTerm:
        term = self._effects[key]
        spreads = np.append(term.variances, term.variances.mean())
        variances = term.posterior_variances(self.chain.working)
        pairs = self._pairs(key, term.effects[:, None], variances[:, None], np.zeros(1), np.ones(1))
        held = BlockValues(pairs=msgspec.structs.replace(pairs, spreads=spreads))
        return FittedTerm([(bias(key),)], [held])

    def _collect_products(self, built: _Built) -> FittedTerm:
        working, formula = self.chain.working, built.term.formula
        if built.members is not None:
            working = within(working, built.members)
        built.term.match_mean_scores(working)
        blocks = [self._hold(built, key, working) for key in formula.keys]
        return FittedTerm(formula.products, blocks, built.context)

    def _hold(self, built: _Built, key: Key, working: Working) -> BlockValues:
        term = built.term
        if key == DRIFT:
            return BlockValues()
        side = term.sides[key]
        averages = side.averages
        if key == CORE:
            return BlockValues(known=averages["blocks"][0])
        if side.newcomers is not side.block.prior:
            term.allow_for_choice(key, working)
        covariances = term.covariances(key, working)
        if len(key) == 1:
            return BlockValues(self._population(key[0], built.entities[key], side, covariances))
        prior = averages["newcomer_coefficients"][0], pack(averages["newcomer_covariance"])
        return BlockValues(pairs=self._pairs(key, averages["blocks"], covariances, *prior))

    def _pairs(
        self, key: Key, means: Floats, covariances: Floats, mean: Floats, covariance: Floats
    ) -> Pairs:
        """Those of anonymous visits are dropped, as no later event can be theirs."""
        codes = self._design.pairs(key)[0]
        kept = np.flatnonzero(codes >> 32 < self._design.sides[key[0]].named)
        kept = kept[np.argsort(codes[kept], kind="stable")]
        moments = (each[kept].astype(np.float32) for each in (means, covariances))
        return Pairs(codes[kept], next(moments), next(moments), mean, covariance, np.ones(1))

    def _population(self, name: str, entities: Ints, side: Side, covariances: Floats) -> Population:
        """In a local term, an entity without events in that context keeps its prior."""
        design = self._design
        whole, forgetting = (
            design.sides[name],
            USER_FORGETTING if name == "user" else ITEM_FORGETTING,
        )
        own = replace(whole, features=self._features((name,), entities))
        named = entities[entities < whole.named]
        priors = population_of(replace(own, named=len(named)), side, covariances, forgetting)
        means = priors.prior_means.copy()
        means[named] = side.averages["blocks"][: len(named)]
        packed = priors.spreads[: whole.named, None] * pack(priors.prior.covariance).astype("f4")
        packed[named] = covariances[: len(named)]
        population = msgspec.structs.replace(priors, means=means, covariances=packed)
        return with_latest_features(population, design.names[name], design.tables[name])


def joined(fitted: FittedContext, data: Dataset) -> FittedContext:
    """The leader gets the whole model, and the rest keep their own."""
    role = data.divided_by
    named = len(getattr(data.events, f"{role}s").names)
    if data.team.size == 1 or not (members := data.team.collect((fitted, named))):
        return fitted
    parts, counts = zip(*members, strict=True)
    joining = Joining(data, [part.vocabulary for part in parts], counts)

    def held(key: Key, each: Sequence[BlockValues]) -> BlockValues:
        if role not in key:
            return each[0]
        if len(key) == 1:
            return BlockValues(
                joining.population([one.population for one in each if one.population])
            )
        return BlockValues(
            pairs=_pairs([one.pairs for one in each if one.pairs], key.index(role), joining)
        )

    terms = []
    for copies in zip(*(part.terms for part in parts), strict=True):
        keys = Formula(copies[0].products).keys
        blocks = map(held, keys, zip(*(copy.blocks for copy in copies), strict=True))
        terms.append(msgspec.structs.replace(copies[0], blocks=list(blocks)))
    calendar = fitted.calendar
    if calendar is not None and role == "user":
        habits = joining.stacked([part.calendar.habits for part in parts])
        calendar = msgspec.structs.replace(calendar, habits=habits)
    return msgspec.structs.replace(
        fitted, vocabulary=joining.vocabulary, terms=terms, calendar=calendar
    )


def _pairs(parts: Sequence[Pairs], divided_column: int, joining: Joining) -> Pairs:
    renumbered = []
    for part, rows in zip(parts, joining.rows, strict=True):
        columns = [part.codes >> 32, part.codes & LOW_BITS]
        columns[divided_column] = rows[columns[divided_column]]
        renumbered.append(pair_codes(*columns))
    order = np.argsort(codes := np.concatenate(renumbered))
    return msgspec.structs.replace(
        parts[0],
        codes=codes[order],
        means=np.concatenate([part.means for part in parts])[order],
        covariances=np.concatenate([part.covariances for part in parts])[order],
    )
