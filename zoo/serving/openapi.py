"""The OpenAPI document of a run, made from requests that it has answered."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

import zoo
from zoo.serving.service import PREDICT, TOP_K, Loaded

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_OPTIONS = {
    "k": {"type": "integer", "minimum": 1},
    "threshold": {"type": "number", "minimum": 0, "maximum": 1},
    "coverage": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
}
_REFUSALS = {
    "400": "The body is no JSON object",
    "413": "The body is too large",
    "422": "The request cannot be answered, for the cause that `detail` names",
}


def document(app: FastAPI, loaded: Loaded, max_bytes: int, needs_token: bool) -> dict[str, Any]:
    intake, facts = loaded.responder.intake, loaded.facts
    limits = (
        f"A request may have {max_bytes:,} bytes, and {intake.limits.rows:,} ids or rows of a "
        f"table. Its answer may depend on {intake.limits.neighbourhood:,} edges or linked rows."
    )
    about = [f"Predictions of the run `{facts['run']}`.", limits, *intake.notes]
    title, text = f"zoo: {facts['model']}", "\n\n".join(about)
    found = get_openapi(title=title, version=zoo.__version__, description=text, routes=app.routes)
    for path in (PREDICT, TOP_K):
        if path in loaded.examples:
            found["paths"][path]["post"] |= _operation(loaded, path)
        else:
            del found["paths"][path]
    if needs_token:
        found["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        found["security"] = [{"token": []}]
    return found


def _operation(loaded: Loaded, path: str) -> dict[str, Any]:
    requests, answers = zip(*loaded.examples[path], strict=True)
    body = _schema({name: value for request in requests for name, value in request.items()})
    options = {*body["properties"], *loaded.responder.model.task.table_options}
    body["properties"] |= {name: each for name, each in _OPTIONS.items() if name in options}
    examples = {", ".join(request): {"value": request} for request in requests}
    answer = _schema({"predictions": [row for rows in answers for row in rows]})
    refusal = _content(_schema({"detail": ""}))
    responses = {status: {"description": text} | refusal for status, text in _REFUSALS.items()}
    return {
        "requestBody": {"required": True}
        | _content(body | {"examples": requests}, examples=examples),
        "responses": {"200": {"description": "The predictions"} | _content(answer)} | responses,
    }


def _content(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema, **more}}}


def _schema(value: Any, is_cell: bool = False) -> dict[str, Any]:
    """That of values like this one. A cell of a table may be empty."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: _schema(x, is_cell) for k, x in value.items()}}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        row = dict.fromkeys(name for each in value for name in each)
        row |= {name: x for each in value for name, x in each.items() if x is not None}
        return {"type": "array", "items": _schema(row, is_cell=True)}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0]) if value else {}}
    if (kind := _TYPES.get(type(value))) is None:
        return {}
    return {"type": [kind, "null"] if is_cell else kind}
