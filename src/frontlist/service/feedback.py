"""Checking a batch of feedback, and committing what is new in it."""

from collections import Counter

import msgspec

from frontlist.data.table import plain
from frontlist.errors import InputError
from frontlist.feedback.events import (
    CLICK,
    RATING,
    SEEN,
    Impression,
    Outcome,
    Response,
    TrainingEvent,
    Visit,
)
from frontlist.feedback.influence import hash_of
from frontlist.feedback.tables import events_of
from frontlist.service.journal import Journal
from frontlist.service.messages import Feedback, FeedbackReceipt, FromVisit, Refusal
from frontlist.service.rows import require_narrow
from frontlist.service.state import State, runs_of
from frontlist.store.records import Credit, Decided, Reported, decode


class _Entry(msgspec.Struct, gc=False):
    event: Outcome | Response
    receipts: list[int]
    credit: Credit | None


def visit_of(request: FromVisit, state: State) -> Visit:
    user = None if request.user is None else str(request.user)
    context = None if request.context is None else str(request.context)
    login = state.logins.get(user, user) if user else None
    session = None if login or request.session is None else str(request.session)
    return Visit(login, request.user_features, request.features, context, request.module, session)


async def report(journal: Journal, batch: list[Feedback], now: float) -> FeedbackReceipt:
    """A malformed entry refuses the whole batch. One that fits no decision is only listed."""
    require_narrow(named for each in batch for named in (each.features, each.user_features))
    decisions = await _find(journal, {each.decision for each in batch if each.decision})
    state, receipt, entries = journal.state, FeedbackReceipt(), []
    for index, feedback in enumerate(batch):
        item, keys = str(feedback.item), [] if feedback.id is None else [f"id {feedback.id}"]
        credit = None
        if feedback.decision is None:
            event: Outcome | Response = _complete(feedback, index, state)
        else:
            value = _value_of(feedback, index, state)
            if (found := decisions.get(feedback.decision)) is None:
                receipt.refused.append(Refusal(index, "unknown_decision"))
                continue
            number, time, shown = found
            if shown is None or now > time + state.settings.attribution_window:
                receipt.refused.append(Refusal(index, "expired"))
                continue
            if item not in shown.items:
                receipt.refused.append(Refusal(index, "not_shown"))
                continue
            event = Outcome(number, item, feedback.type, value)
            if feedback.type == state.outcome and (value or not state.clicks):
                credit = Credit(shown.bucket, shown.visit.module, shown.cell)
            # An item is clicked or seen once. Other outcomes can recur, under ids of their own.
            if feedback.type in (CLICK, SEEN) or not keys:
                keys.append(f"{number} {shown.items.index(item)} {value != 0} {feedback.type}")
        entries.append(_Entry(event, list(map(hash_of, keys)), credit))
    _check([each.event for each in entries if isinstance(each.event, Response)], state, now)

    known: set[int] = set()
    while fresh := _without(entries, known):
        outcomes = [each.event for each in fresh if isinstance(each.event, Outcome)]
        responses = [each.event for each in fresh if isinstance(each.event, Response)]
        receipts = [key for each in fresh for key in each.receipts]
        late = sum(each.decision not in journal.state.rewards.waiting for each in outcomes)
        credits = [each.credit for each in fresh if each.credit]
        record = Reported(now, outcomes, responses, receipts, credits)
        result = await journal.commit(record, receipts)
        if isinstance(result, int):
            receipt.accepted, receipt.late = len(fresh), late
            break
        known.update(result)
    receipt.duplicate = len(entries) - receipt.accepted
    return receipt


def kinds_of(receipt: FeedbackReceipt) -> Counter[str]:
    counts = Counter[str](each.reason for each in receipt.refused)
    counts.update(accepted=receipt.accepted, late=receipt.late, duplicate=receipt.duplicate)
    return counts


async def _find(journal: Journal, ids: set[str]) -> dict[str, tuple[int, float, Impression | None]]:
    """Each known decision's number, time and page. One that is archived has no page."""
    numbers = {}
    for decision in ids:
        digits = decision.partition("-")[0]
        if digits.isascii() and digits.isdigit() and len(digits) < 16:
            numbers[decision] = int(digits)
    waiting = journal.state.rewards.waiting
    pages = {n: (waiting[n].time, waiting[n].shown) for n in numbers.values() if n in waiting}
    trimmed = 0
    if older := list(set(numbers.values()) - pages.keys()):
        texts = await journal.call(journal.store.get, older)
        for number, text in zip(older, texts, strict=True):
            if text is not None and isinstance(record := decode(text), Decided):
                pages[number] = record.time, record.shown
        if None in texts:
            trimmed, _ = await journal.call(journal.store.bounds)
    found: dict[str, tuple[int, float, Impression | None]] = {}
    for decision, number in numbers.items():
        if number in pages and decision == f"{number}-{pages[number][1].token}":
            found[decision] = number, *pages[number]
        elif 0 < number <= trimmed:
            found[decision] = number, 0.0, None
    return found


def _complete(feedback: Feedback, index: int, state: State) -> Response:
    numbers = feedback.position, feedback.views, feedback.weight
    event = Response(visit_of(feedback, state), str(feedback.item), 1.0, *numbers)
    if feedback.response is not None:
        event.response = float(feedback.response)
    elif (feedback.type, feedback.value, feedback.views) != (CLICK, None, None):
        raise InputError(f"feedback {index}: give a decision, for an outcome, or a response")
    else:
        event.is_bare = True
    if feedback.facets:
        known = state.facets
        for name in feedback.facets if known else ():
            if plain(name) not in known:
                listing = ", ".join(each.name for each in known.values())
                raise InputError(f"feedback {index}: {name!r} is not one of the facets: {listing}")
        event.facets = {k: float(v) for k, v in feedback.facets.items() if v is not None}
    return event


def _value_of(feedback: Feedback, index: int, state: State) -> float:
    kind, value = feedback.type, feedback.value
    is_learned = kind == state.outcome
    if (kind == CLICK or (is_learned and state.clicks)) and value not in (None, 0, 1):
        raise InputError(f"feedback {index}: the value of a {kind} is 0 or 1, not {value}")
    if kind == SEEN and value not in (None, 1):
        raise InputError(f"feedback {index}: report only the items that were seen")
    facet = None if is_learned or kind == SEEN else state.facets.get(plain(kind))
    is_number = (is_learned and not state.clicks) or (facet and not facet.is_binary)
    if value is None and (kind == RATING or is_number):
        raise InputError(f"feedback {index}: a {kind} needs a value")
    return 1.0 if value is None else value


def _check(responses: list[Response], state: State, now: float) -> None:
    if responses:
        examples = [TrainingEvent(each, now) for each in responses]
        for run in runs_of(examples):
            for recommender in state.recommenders():
                recommender.check(events_of(run, recommender.learner.vocabulary))


def _without(entries: list[_Entry], known: set[int]) -> list[_Entry]:
    taken, fresh = set(known), []
    for entry in entries:
        if taken.isdisjoint(entry.receipts):
            taken.update(entry.receipts)
            fresh.append(entry)
    return fresh
