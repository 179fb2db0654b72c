"""Render the OpenAPI document as one static HTML page, for /docs."""

from html import escape
from typing import Any

HTML_HEADER = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>headctl REST</title>'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<link rel="icon" href="data:,"><link rel="stylesheet" href="/page/style.css"><article>'
    '<h1>headctl\'s REST routes</h1><p>Back to <a href="/">the page</a>. The same as '
    '<a href="/openapi.json">OpenAPI</a>. The WebSockets are <code>/v1/events</code>, '
    "<code>/v1/pictures</code> and <code>/v1/detections</code>.</p>"
)


def render_api_reference(openapi: dict[str, Any]) -> str:
    """Return an HTML page that lists each operation, and then each schema with its fields."""
    fragments = [HTML_HEADER, "<dl>"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            title = f"{method.upper()} {path}"
            fragments.append(_render_definition(title, _render_body_types(operation), operation))
    for schema_name, schema in openapi["components"]["schemas"].items():
        fragments.append(f'</dl><h2 id="{escape(schema_name)}">{escape(schema_name)}</h2><dl>')
        fields = schema.get("properties", {"one of": schema})
        for field_name, field in fields.items():
            fragments.append(_render_definition(field_name, _render_schema_type(field), field))
    return "".join(fragments) + "</dl></article>"


def _render_body_types(operation: dict[str, Any]) -> str:
    """Return the types of the request body and of the 200 response, as HTML."""
    bodies_by_label = {
        "takes": operation.get("requestBody", {}),
        "gives": operation["responses"].get("200", {}),
    }
    fragments = []
    for label, body in bodies_by_label.items():
        for media_type, content in body.get("content", {}).items():
            if "json" in media_type:
                fragments.append(f"{label} {_render_schema_type(content['schema'])}")
            else:
                fragments.append(f"{label} {escape(media_type)}")
    return "; ".join(fragments)


def _render_schema_type(schema: dict[str, Any]) -> str:
    referenced_name = schema.get("$ref", "").rpartition("/")[2]
    if referenced_name:
        return f'<a href="#{escape(referenced_name)}">{escape(referenced_name)}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_render_schema_type, schema["anyOf"]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_render_schema_type, schema['prefixItems']))}]"
    if "items" in schema:
        return f"list of {_render_schema_type(schema['items'])}"
    return escape(", ".join(map(str, schema.get("enum", ()))) or schema.get("type", "any"))


def _render_definition(name: str, type_html: str, openapi_object: dict[str, Any]) -> str:
    description = escape(openapi_object.get("description", ""))
    return f"<dt><code>{escape(name)}</code> {type_html}</dt><dd>{description}</dd>"
