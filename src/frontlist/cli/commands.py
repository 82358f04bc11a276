"""What every command gets: options that come in groups, and a guard for its inputs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from typer.core import TyperGroup

from frontlist.errors import InputError

WRITTEN = ("output", "curve", "plot", "report")
REPLACEABLE = ("start_from",)
TYPED: ContextVar[tuple[str, ...]] = ContextVar("typed", default=())
"""The words of the running command, which a report names."""


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        TYPED.set(tuple(args))
        return super().parse_args(ctx, args)


class OptionGroup(NamedTuple):
    """Annotates a parameter that stands for all the options of `gather`, and gets its result."""

    gather: Callable[..., Any]


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` with the flat signature that Typer needs."""
    flat: list[inspect.Parameter] = []
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        [mark, *_] = getattr(parameter.annotation, "__metadata__", [None])
        if isinstance(mark, OptionGroup):
            members = inspect.signature(mark.gather).parameters
            groups[name] = mark.gather, list(members)
            flat += members.values()
        else:
            flat.append(parameter)

    @functools.wraps(function)
    def command(**given: Any) -> None:
        _refuse_overwriting(given)
        for name, (gather, members) in groups.items():
            given[name] = gather(**{member: given.pop(member) for member in members})
        function(**given)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in flat]
    command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in flat}
    return command


def _refuse_overwriting(given: Mapping[str, Any]) -> None:
    paths = {
        name: path.resolve()
        for name, path in given.items()
        if isinstance(path, Path) and name not in REPLACEABLE
    }
    for name, path in paths.items():
        others = [other for other in paths if other != name and paths[other] == path]
        if name in WRITTEN and others:
            kind = "outputs" if others[0] in WRITTEN else "inputs"
            raise InputError(f"{given[name]} is one of the {kind} already. Write somewhere else")
