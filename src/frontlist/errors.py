"""The error and the warnings that callers are expected to handle."""

import re

_QUOTED_OR_OPTION = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\S)--(?:"""
    r"(?P<pair>column|encode|set|event) (?P<key>[^\s=]+)=(?P<value>\S*?)(?=[.,]?(?:\s|$))"
    r"|(?P<valued>missing|family|split|ignore|categorical|\w+-features)"
    r" (?P<word>(?!(?:or|and|if)\b)\S+?)(?=[.,]?(?:\s|$))"
    r"|(?P<bare>[a-z][a-z-]*))"
)
_MAPPINGS = {"column": "columns", "encode": "encode", "event": "events"}
_OTHERWISE = {"cluster": "fit_on_cluster", "uniform": "uniform=True", "online": "online=True"}


def _as_argument(found: re.Match[str]) -> str:
    if found["pair"] == "set":
        return f"{found['key']}={found['value']}"
    if found["pair"]:
        return f"{_MAPPINGS[found['pair']]}={ {found['key']: found['value'] or None}!r}"
    if word := found["word"]:
        return f"{found['valued'].replace('-', '_')}={word if word.isdigit() else repr(word)}"
    if option := found["bare"]:
        return _OTHERWISE.get(option) or _MAPPINGS.get(option, option).replace("-", "_") + "="
    return found[0]


class Advice(Exception):
    """A message that is written with the commands' options, and shown in Python with arguments.

    >>> print(InputError("'--a' is odd. Give --column user=id, --missing 0 or --item-names"))
    '--a' is odd. Give columns={'user': 'id'}, missing=0 or item_names=
    """

    @property
    def for_commands(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return _QUOTED_OR_OPTION.sub(_as_argument, self.for_commands)


class InputError(Advice, ValueError):
    """A table, setting or request that cannot be used. The message names the cause."""


class InputWarning(Advice, UserWarning):
    """A table that can be used, but probably does not say what was meant."""


class ConvergenceWarning(UserWarning):
    """The sampler was still moving when it stopped."""
