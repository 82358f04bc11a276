"""The page at `/docs`: the OpenAPI document, for people."""

from collections.abc import Mapping
from typing import Any

import jinja2
from litestar import Request
from litestar.openapi.plugins import OpenAPIRenderPlugin

from frontlist.display import stylesheet
from frontlist.service.guard import role_needed

_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>frontlist's routes</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>{{ style }}</style><h1>frontlist's routes</h1>
<p>Send a key as <code>Authorization: Bearer KEY</code>. Fields in bold are required. Programs can
read <a href="docs/openapi.json">the OpenAPI document</a>.
<table class="cards"><thead><tr><th>Route<th>Does<th>Body<th>Answer<th>Key<tbody>
{% for route, does, body, answer, key in routes %}<tr><th><code>{{ route }}</code><td>{{ does }}
<td data-label="Body">{{ body }}</td><td data-label="Answer">{{ answer }}
<td data-label="Key">{{ key }}{% endfor %}</table>
{% for name, fields in messages.items() %}<h2 id="{{ name | lower }}">{{ name }}</h2><ul>
{% for field, is_required, kind, default in fields %}<li>
{% if is_required %}<b>{{ field }}</b>{% else %}{{ field }}{% endif %}: {{ kind }}
{%- if default %}, default {{ default }}{% endif %}{% endfor %}</ul>{% endfor %}</html>"""


class Reference:
    """The rows of the reference. `link` is a format for a message's name, and its anchor."""

    def __init__(self, schema: Mapping[str, Any], link: str, code: str) -> None:
        self._link, self._code, self.routes = link, code, []
        for path, methods in schema["paths"].items():
            for name, route in methods.items():
                (status, answer), method = min(route["responses"].items()), name.upper()
                asked, answered = self._body(route.get("requestBody", {})), self._body(answer)
                row = f"{method} {path}", route["summary"], asked, f"{status} {answered}".strip()
                self.routes.append((*row, role_needed(method, path) or "none"))
        self.messages = {
            name: [
                (field, field in message.get("required", ()), self._shape(kind), _default(kind))
                for field, kind in message["properties"].items()
            ]
            for name, message in sorted(schema["components"]["schemas"].items())
        }

    def _body(self, message: Mapping[str, Any]) -> str:
        return " ".join(
            self._shape(e.get("schema", {})) for e in message.get("content", {}).values()
        )

    def _shape(self, schema: Mapping[str, Any]) -> str:
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return self._link.format(name=name, anchor=name.lower())
        if "oneOf" in schema:
            kinds = (self._shape(each) for each in schema["oneOf"] if each.get("type") != "null")
            return " or ".join(dict.fromkeys(kinds))
        if "enum" in schema:
            return ", ".join(map(self._code.format, schema["enum"]))
        if schema.get("type") == "array":
            inner = self._shape(schema["items"])
            return f"list of ({inner})" if " or " in inner else f"list of {inner}"
        return schema.get("type", "any")


def _default(schema: Mapping[str, Any]) -> str:
    return "" if schema.get("default") in (None, "") else str(schema["default"]).lower()


class ReferencePage(OpenAPIRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        """All of the text is frontlist's own, and none is a user's."""
        found = Reference(openapi_schema, '<a href="#{anchor}">{name}</a>', "<code>{}</code>")
        context = {"style": stylesheet(), "routes": found.routes, "messages": found.messages}
        return jinja2.Template(_PAGE).render(context).replace("`", "").encode()
