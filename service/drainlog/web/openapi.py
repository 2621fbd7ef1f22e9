"""The OpenAPI document, made from the routes' own types."""

from functools import cache
from typing import Any, get_type_hints

import msgspec

from drainlog import __version__
from drainlog.audit.reports import REASONS
from drainlog.model.wording import TIME_HELP
from drainlog.web import stream
from drainlog.web.api import ROUTES
from drainlog.web.guard import Problem
from drainlog.web.params import TIMES, Params, StreamParams

_ERRORS = {
    "400": "A parameter is wrong; `parameter` names it.",
    "401": "The token is missing or wrong.",
    "403": "The server needs a token to answer here, and has none.",
    "404": "A name is unknown; `nearest` has the closest ones.",
    "503": "The database is down, or too many queries are waiting.",
}


@cache
def document() -> bytes:
    replies = [get_type_hints(route.answer)["return"] for route in ROUTES]
    (problem, *schemas), components = msgspec.json.schema_components(
        [Problem, *replies], ref_template="#/components/schemas/{name}"
    )
    errors = {
        status: {"description": text, "content": {"application/json": {"schema": problem}}}
        for status, text in _ERRORS.items()
    }

    def operation(name: str, summary: str | None, takes: type[Params], media: str, schema: object) -> dict[str, Any]:
        responses = {"200": {"description": "The answer.", "content": {media: {"schema": schema}}}, **errors}
        return {"operationId": name, "summary": summary, "parameters": _parameters(takes), "responses": responses}

    paths = {
        route.path: operation(route.answer.__name__, route.answer.__doc__, route.takes, "application/json", schema)
        for route, schema in zip(ROUTES, schemas, strict=True)
    }
    paths[stream.PATH] = operation(
        "stream", stream.Streams.follow.__doc__, StreamParams, "text/event-stream", {"type": "string"}
    )
    paths[stream.PATH]["parameters"].append({"name": stream.RESUME, "in": "header", "schema": {"type": "integer"}})
    schemes = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "drainlog", "version": __version__, "description": "It only reads."},
            "paths": {path: {"get": get} for path, get in paths.items()},
            "components": {"schemas": _prices_as_numbers(components), "securitySchemes": schemes},
            "security": [{"bearer": []}, {"basic": []}, {}],
        }
    )


def _parameters(takes: type[Params]) -> list[dict[str, Any]]:
    parameters = []
    for field in msgspec.structs.fields(takes):
        [schema], enums = msgspec.json.schema_components([field.type], ref_template="{name}")
        description = schema.pop("description", "")
        schema = [*enums.values(), *schema.get("anyOf", [schema])][0]  # a URL has no null
        if field.encode_name in TIMES:
            schema, description = {"type": "string"}, TIME_HELP
        elif field.encode_name == "reason":
            schema["enum"] = list(map(str, REASONS))
        elif isinstance(field.default, int):
            schema["default"] = field.default
        place = {"name": field.encode_name, "in": "path" if field.name == "id" else "query"}
        parameters.append(place | {"required": field.required, "description": description, "schema": schema})
    return parameters


def _prices_as_numbers(schema: object) -> object:
    """Describes prices as numbers, which the replies have. msgspec describes a Decimal as a string."""
    if isinstance(schema, list):
        return list(map(_prices_as_numbers, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == "decimal":
        return {"type": "number"}
    return {key: _prices_as_numbers(value) for key, value in schema.items()}
