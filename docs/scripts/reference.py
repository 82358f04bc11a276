"""Writes docs/reference/ from the source. `make reference` runs it."""

import inspect
import re
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import typer

from frontlist import cli
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.reference import Reference
from frontlist.store.base import open_store

FOLDER = Path(__file__).parents[1] / "reference"
NOTICE = "<!-- Written by `make reference`. Change the source, not this page. -->"
# Each module's names. Without any, they are its `__all__`.
MODULES = {
    "frontlist": "",
    "frontlist.models.base": "Model",
    "frontlist.models.sampled": "SampledModel",
    "frontlist.recommender.rules": "Rules",
    "frontlist.recommender.overrides": "Override",
    "frontlist.recommender.page": "Page Module",
    "frontlist.client": "Client ServiceError",
    "frontlist.explore": "",
    "frontlist.objectives": "",
    "frontlist.metrics": "",
    "frontlist.models.baselines": "",
}
# The methods that are for users. The others serve the rest of frontlist.
METHODS = {
    "Buckets": "assign",
    "Client": "recommend outcome feedback link put_items put_users put_contexts delete_item "
    "delete_user close",
    "FLDA": "topic_words user_topics item_topics",
    "FOBFM": "with_factors",
    "GammaValues": "learn",
    "Model": "fit predict summary save learner",
    "Page": "recommend",
    "Plan": "table judge",
    "Planned": "replan regroup",
    "Recommender": "recommend recommend_many learn add_items add_users add_contexts remove_items "
    "remove_users slot_probabilities",
    "SampledModel": "fit",
    "Scheme": "plan",
    "Scores": "of",
}
PLAIN = str | int | float | tuple | None  # defaults that are worth printing
SHARED_BY = 4  # commands, for an option to be listed once


def table(header, rows):
    rows = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def signature(value):
    """Names and defaults only, since annotations print differently in each Python."""
    if inspect.isclass(value) and issubclass(value, BaseException):
        return ""
    parts = []
    for each in inspect.signature(value).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = repr(each.default) if isinstance(each.default, PLAIN) else "…"
        parts.append(stars + each.name + ("" if each.default is each.empty else f"={default}"))
    return f"({', '.join(part for part in parts if part not in ('self', 'cls'))})"


def entry(name, value, indent=""):
    """A list item of the signature, the docstring's first paragraph and its arguments."""
    text = inspect.cleandoc(value.__doc__ or "")
    text = "" if text.startswith(f"{name}(") else text  # A dataclass makes up its own.
    summary = " ".join(re.split(r"\n\n|>>>", text)[0].split())
    lines = [f"{indent}- **`{name}`**`{signature(value)}` {summary}".replace("``", "").rstrip()]
    for argument, meaning in re.findall(r"^    (\*{0,2}\w+): (.*(?:\n {8}.*)*)", text, re.M):
        lines.append(f"{indent}  - `{argument}`: {' '.join(meaning.split())}")
    for method in METHODS.get(name, "").split():
        lines.append(entry(f".{method}", getattr(value, method), "  "))
    return "\n".join(lines)


def python():
    yield "# Python reference"
    yield (
        "After `import frontlist as fl`, the names of `frontlist` are `fl.NAME`, as are `explore`, "
        "`objectives`,\n`metrics` and `baselines`. Every model has the methods of `Model`, and "
        "RLFM, fLDA and the context models\nthe `fit` of `SampledModel`. The source has the types."
    )
    for path, names in MODULES.items():
        module = import_module(path)
        members = {name: getattr(module, name) for name in names.split() or module.__all__}
        yield f"## `{path}`"
        yield "\n".join(entry(name, value) for name, value in members.items() if callable(value))


def commands():
    group = typer.main.get_command(cli.app)
    options, usages = {}, {}
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=name)
        records = (each.get_help_record(context) for each in command.params)
        options[name] = [(f"`{flag}`", " ".join(text.split())) for flag, text in records]
        usages[name] = " ".join(["frontlist", name, *command.collect_usage_pieces(context)])
    counts = Counter(row for rows in options.values() for row in rows if row[0][1] == "-")
    shared = [row for row, count in counts.items() if count >= SHARED_BY]

    yield "# Command reference"
    yield "Progress goes to standard error. Bad input ends a command with status 2 and its cause."
    yield "## Shared options"
    yield table(["Option", "Meaning"], shared)
    for name, command in group.commands.items():
        yield f"## {name}"
        yield f"`{usages[name]}`: {' '.join(command.help.split())}"
        yield table(["Option", "Meaning"], [row for row in options[name] if row not in shared])
        flags = (re.search(r"--[\w-]+", row[0])[0] for row in options[name] if row in shared)
        yield f"Shared: {', '.join(f'`{flag}`' for flag in flags)}."


def http():
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store:
        schema = create_app(Service(store, None, None)).openapi_schema.to_schema()
    found = Reference(schema, "[{name}](#{anchor})", "`{}`")
    routes = [[f"`{route}`", *rest] for route, *rest in found.routes]

    yield "# HTTP reference"
    yield (
        "[The service](../service.md) explains feedback and errors, and serves this at `/docs`, "
        "and as an OpenAPI document at `/docs/openapi.json`.\n"
        "An id in a path is percent-encoded. Fields in bold are required."
    )
    yield table(["Route", "Does", "Body", "Answer", "Key"], routes)
    for name, fields in found.messages.items():
        yield f"## {name}"
        yield "\n".join(
            f"- {'**' * required}`{field}`{'**' * required}: {kind}"
            + (default and f", default `{default}`")
            for field, required, kind, default in fields
        )


def pages():
    writers = python, commands, http
    return {
        FOLDER / f"{each.__name__}.md": "\n\n".join([NOTICE, *each()]) + "\n" for each in writers
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
