"""The OpenAPI description of POST /predict and POST /events, with one config's fields."""

from importlib.metadata import version
from typing import Any

from ..config.service import Config
from ..kafka.retries import REMEMBERED_S
from .answers import MAX_RECORDS
from .relay import PATIENCE_S

Json = dict[str, Any]

_SCALAR = ["string", "number", "boolean", "null"]
_JSON_TYPES = {  # by kind of feature; the other kinds take any scalar
    "gaussian": ["number", "string", "null"],
    "multinomial": ["string", "array", "object", "null"],
}
_NUMBERS = {"type": "object", "additionalProperties": {"type": "number"}}
_PREDICTION = {
    "type": "object",
    "required": ["id", "prediction", "probabilities", "model_version"],
    "properties": {
        "id": {"type": _SCALAR},
        "prediction": {"type": ["string", "null"]},
        "probabilities": _NUMBERS | {"description": "By class, the likeliest first."},
        "model_version": {"type": "integer", "description": "Labelled records learned."},
        "label": {"type": "string", "description": "The record's own; /predict does not learn it."},
        "source": {"type": "object", "description": "From /events: its topic and offset."},
        "threshold": {"type": "number", "description": "The cut-off in force, under a held goal."},
        "fields": {"type": "object", "description": "Those that output.keep names."},
        "explanation": {
            "type": "object",
            "properties": {
                "for": {"type": "string", "description": "An abstention's likeliest class."},
                "against": {"type": "string"},
                "derived": {"type": "object", "description": "Each derived feature's value."},
                "contributions": _NUMBERS,
                "rest": {"type": "number"},
                "values": {"type": "object", "additionalProperties": _NUMBERS},
            },
        },
    },
}
_ERROR = {
    "type": "object",
    "required": ["reason", "error"],
    "properties": {
        "reason": {"type": "string", "description": "A fixed code."},
        "error": {"type": "string", "description": "A sentence that names the cause."},
        "index": {"type": "integer", "description": "Of the first bad record in an array."},
        "counted": {"enum": ["no", "maybe"], "description": "On a 422 or 503 from /events."},
    },
}
_FAILURES = {
    "400": "A record is bad.",
    "401": "The bearer token is missing or wrong.",
    "408": "The body came too slowly.",
    "413": "The body or the array is too large.",
    "503": "There is no model yet, or too many large requests are waiting.",
}
_EVENT_FAILURES = {
    "400": "A record is bad, or has no id. None of them has counted.",
    "422": "A record became a dead letter after it was sent. The others have counted.",
    "503": f"It is busy, or no commit was seen in {PATIENCE_S} s. Retry with the same id.",
}


def describe_api(config: Config) -> Json:
    """Return the OpenAPI document for this config, from which users can generate a client."""
    record = _record(config)
    schemas = {"Record": record, "Prediction": _PREDICTION, "Error": _ERROR}
    paths = {}
    if config.http.predict:
        summary = "Predict one record or several. Nothing is learned or remembered."
        paths["/predict"] = _post(config, "predict", summary, "Record", _FAILURES)
    if config.http.events:
        summary = (
            "Count one record or several as input, and get their published predictions. For"
            f" {REMEMBERED_S // 60} minutes, a retry with the same id gets the same answer."
        )
        paths["/events"] = _post(config, "events", summary, "Event", _FAILURES | _EVENT_FAILURES)
        nested = "." in config.record.id  # which `required` cannot say
        schemas["Event"] = record | {"required": [] if nested else [config.record.id]}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"stream-nb: {config.name}", "version": version("stream-nb")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _post(config: Config, name: str, summary: str, record: str, failures: dict[str, str]) -> Json:
    """Describe a route that takes records of the named schema, and answers with predictions."""
    error = {"application/json": {"schema": _reference("Error")}}
    operation = {
        "operationId": name,
        "summary": summary,
        "requestBody": {"required": True, "content": _one_or_many(record)},
        "responses": {
            "200": {
                "description": "In the request's shape.",
                "content": _one_or_many("Prediction"),
            },
            **{code: {"description": text, "content": error} for code, text in failures.items()},
        },
        "security": [{"token": []}] if config.http.bearer_token else [],
    }
    return {"post": operation}


def _record(config: Config) -> Json:
    """Return the JSON Schema of a request's record, with each field that the config reads."""
    schema = config.feature_schema
    roles = config.record
    kinds = {feature.name: feature.kind for feature in schema.features if not feature.derivation}
    uses = {roles.id: "the id, which is echoed"}
    uses |= dict.fromkeys(schema.source_fields, "for derived features") | kinds
    if roles.time:
        uses[roles.time] = "the time; by default, now"
    return {
        "type": "object",
        "description": "A dotted name may also be given as nested objects.",
        "properties": {
            name: {"type": _JSON_TYPES.get(use, _SCALAR), "description": use}
            for name, use in uses.items()
        },
    }


def _one_or_many(name: str) -> Json:
    """Describe a JSON body that is one object of the named schema, or an array of them."""
    many = {"type": "array", "items": _reference(name), "maxItems": MAX_RECORDS}
    return {"application/json": {"schema": {"oneOf": [_reference(name), many]}}}


def _reference(name: str) -> Json:
    """Return a reference to one of the document's named schemas."""
    return {"$ref": f"#/components/schemas/{name}"}
