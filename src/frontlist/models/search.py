"""Choosing a forgetting setting by how well it predicts the end of the training log."""

from collections.abc import Callable, Sequence

from frontlist.data.events import Events

TAIL = 60_000
CLEAR_GAIN = 2.0  # in log-likelihood; anything less is likely noise


def tail_of(events: Events) -> Events:
    return events.take(events.in_time_order()[-TAIL:])


def climb(steps: Sequence[float], loss: Callable[[float], float]) -> float:
    """The best step, or the first if none clearly beats it. Stops once the loss clearly rises."""
    first = lowest = loss(steps[0])
    best = steps[0]
    for step in steps[1:]:
        current = loss(step)
        if current > lowest + CLEAR_GAIN:
            break
        if current < lowest:
            best, lowest = step, current
    return best if lowest < first - CLEAR_GAIN else steps[0]
