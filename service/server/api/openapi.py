"""The OpenAPI document, generated from the routes, the environments and the algorithms."""

import inspect
import re
from http import HTTPStatus
from importlib.metadata import version
from types import NoneType

from pydantic import TypeAdapter

from service.core.arrays import Json
from service.datasets.context import REFERENCE_SCHEMA
from service.datasets.transitions import LABEL_SCHEMA, STATE_SCHEMA
from service.envs.catalog import Catalog
from service.results.table import TABLE_SCHEMAS
from service.server.api.access import PUBLIC_PATHS
from service.server.api.problems import PROBLEM_MEDIA_TYPE
from service.server.api.request_body import MAX_IDEMPOTENCY_KEY_LENGTH
from service.server.api.responses import JSON_MEDIA_TYPE, MEDIA_TYPES
from service.server.api.routing import FILE_UPLOAD, OPERATIONS, Operation
from service.server.api.schemas import Problem
from service.spec.algorithms import ALGORITHMS
from service.spec.hyperparameters import Hyperparameters
from service.spec.policy import PolicyRequest
from service.spec.request import JobRequest

REF_TEMPLATE = "#/components/schemas/{model}"
BINARY_MEDIA_TYPE = "application/octet-stream"
_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
_PATH_PARAMETER_PATTERN = re.compile(r"<(?:int:)?(\w+)>")
_PATH_PARAMETER_SCHEMAS: dict[str, Json] = {
    "index": {"type": "integer", "minimum": 0},
    "name": {
        "type": "string",
        "enum": sorted(TABLE_SCHEMAS),
    },
    "job": {"type": "string", "description": "A job id, or @ followed by an alias."},
}
_REQUEST_EXAMPLES = {
    "Spec": {"environment": "Taxi-v4", "algorithm": "q_learning"},
    "SweepRequest": {
        "base": {"environment": "FrozenLake-v1"},
        "vary": {"algorithm": ["q_learning", "sarsa"]},
        "seeds": 3,
    },
}


def build_document(environments: Catalog, *, needs_key: bool) -> dict[str, Json]:
    """Return the OpenAPI 3.1 document.

    Args:
        environments: The environments that a job spec may name.
        needs_key: Whether the service requires an API key.
    """
    paths: dict[str, Json] = {}
    for operation in OPERATIONS:
        path = _PATH_PARAMETER_PATTERN.sub(r"{\1}", operation.rule)
        paths.setdefault(path, {})[operation.method.lower()] = _build_operation(operation)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "valuegrid",
            "version": version("valuegrid"),
            "description": "Tabular reinforcement learning as a service.",
        },
        "paths": paths,
        "components": {
            "schemas": _build_schemas(environments),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}] if needs_key else [],
    }


def _build_schemas(environments: Catalog) -> dict[str, Json]:
    models = [
        *(model for operation in OPERATIONS for model in operation.response_models),
        *(operation.body for operation in OPERATIONS),
        *environments.values(),
        JobRequest,
        PolicyRequest,
        Hyperparameters,
        Problem,
    ]
    classes = dict.fromkeys(
        model for model in models if isinstance(model, type) and model is not NoneType
    )
    references, definitions = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in classes], ref_template=REF_TEMPLATE
    )
    schemas: dict[str, Json] = definitions["$defs"]
    environment_refs = [references[config, "validation"] for config in environments.values()]
    for reference in environment_refs:
        schemas[_get_schema_name(reference)]["required"] = ["id"]
    schemas["Spec"] = _build_spec_schema(
        schemas.pop(JobRequest.__name__), [{"enum": list(environments)}, *environment_refs]
    )
    return schemas


def _build_ref(model: type | str) -> dict[str, Json]:
    return {"$ref": REF_TEMPLATE.format(model=model if isinstance(model, str) else model.__name__)}


def _get_schema_name(reference: dict[str, Json]) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _build_array_schema(item_schema: Json) -> dict[str, Json]:
    return {"type": "array", "items": item_schema, "minItems": 1}


def _build_spec_schema(
    request_schema: dict[str, Json], environment_schemas: list[Json]
) -> dict[str, Json]:
    """Add to `request_schema` the types of the fields that `JobRequest` leaves unparsed."""
    label, state, number = LABEL_SCHEMA, STATE_SCHEMA, {"type": "number"}
    step = {
        "type": "object",
        "properties": {"state": state, "action": label}
        | dict.fromkeys(("reward", "cost", "propensity"), number),
        "required": ["state"],
        "description": "A step has either `reward` or `cost`.",
    }
    steps = _build_array_schema(step)
    episode_schemas = [
        {
            "type": "array",
            "items": label,
            "minItems": 1,
            "description": "With an environment: the actions to replay.",
        },
        steps,
        {
            "type": "object",
            "properties": {"steps": steps, "final_state": state, "truncated": {"type": "boolean"}},
            "required": ["steps"],
        },
        {
            "type": "object",
            "properties": {
                "observations": _build_array_schema(state),
                "actions": _build_array_schema(label),
                "rewards": _build_array_schema(number),
                "costs": _build_array_schema(number),
                "propensities": _build_array_schema(number),
                "terminations": _build_array_schema({"type": "boolean"}),
                "truncations": _build_array_schema({"type": "boolean"}),
            },
            "required": ["observations"],
            "description": "Parallel arrays, with either `rewards` or `costs`.",
        },
    ]
    union_schema = {
        "type": "object",
        "properties": {"datasets": _build_array_schema({"type": "string"})},
        "required": ["datasets"],
        "additionalProperties": False,
    }
    policy_schema = {"anyOf": [{"const": "random"}, _build_ref(PolicyRequest)]}
    request_schema["properties"] |= {
        "environment": {
            "anyOf": environment_schemas,
            "description": "Omitted when `trajectories` is an episode log.",
        },
        "algorithm": {"enum": list(ALGORITHMS)},
        "hyperparameters": _build_ref(Hyperparameters),
        "trajectories": {
            "anyOf": [
                _build_array_schema({"anyOf": episode_schemas}),
                REFERENCE_SCHEMA,
                union_schema,
            ]
        },
        "policy": policy_schema,
        "behavior_policy": policy_schema,
    }
    return request_schema | {"title": "Spec", "description": "The specification of a job."}


def _build_operation(operation: Operation) -> dict[str, Json]:
    summary, _, description = (inspect.getdoc(operation.view) or "").partition("\n\n")
    entry: dict[str, Json] = {
        "operationId": operation.view.__name__,
        "summary": summary,
        "description": description,
        "tags": [operation.view.__module__.rpartition(".")[2]],
        "parameters": _build_parameters(operation),
        "responses": _build_responses(operation),
    }
    if operation.rule in PUBLIC_PATHS:
        entry["security"] = []
    if operation.body:
        entry["requestBody"] = {"required": True, "content": _build_request_content(operation.body)}
    return entry


def _build_request_content(body: type | str) -> dict[str, Json]:
    if body == FILE_UPLOAD:
        return {BINARY_MEDIA_TYPE: _BINARY_CONTENT}
    reference = _build_ref(body)
    example = _REQUEST_EXAMPLES.get(_get_schema_name(reference))
    return {JSON_MEDIA_TYPE: {"schema": reference} | ({"example": example} if example else {})}


def _build_parameters(operation: Operation) -> list[dict[str, Json]]:
    format_schema = {"type": "string", "enum": operation.formats}
    path_schemas = _PATH_PARAMETER_SCHEMAS | {"format": format_schema}
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": path_schemas.get(name, {"type": "string"}),
        }
        for name in _PATH_PARAMETER_PATTERN.findall(operation.rule)
    ]
    query_schema = operation.query.model_json_schema() if operation.query else {"properties": {}}
    parameters += [
        {
            "name": name,
            "in": "query",
            "required": name in query_schema.get("required", ()),
            "schema": _remove_null_option(schema),
        }
        for name, schema in query_schema["properties"].items()
    ]
    if operation.accepts_idempotency_key:
        key_schema = {
            "type": "string",
            "minLength": 1,
            "maxLength": MAX_IDEMPOTENCY_KEY_LENGTH,
            "description": "A retry with the same key and body returns the original resource.",
        }
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": key_schema})
    if HTTPStatus.PRECONDITION_FAILED in operation.extra_statuses:
        etag_schema = {"type": "string", "description": "The ETag that the resource must have."}
        parameters.append({"name": "If-Match", "in": "header", "schema": etag_schema})
    return parameters


def _remove_null_option(schema: dict[str, Json]) -> dict[str, Json]:
    """Convert the `schema` of `X | None` to that of `X`: a query string cannot express null."""
    keywords = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return {**keywords, **schema.get("anyOf", [{}])[0]}


def _build_file_content(file_formats: tuple[str, ...]) -> dict[str, Json]:
    """Return the content map of a response that has one of `file_formats`."""
    media_types = [MEDIA_TYPES[file_format].partition(";")[0] for file_format in file_formats]
    if len(media_types) <= 1:
        return {media_type: {"schema": {"type": "string"}} for media_type in media_types}
    # A generated client decodes every response as the first media type, so that must be bytes.
    content: dict[str, Json] = {name: {} for name in (BINARY_MEDIA_TYPE, *media_types)}
    return content | {BINARY_MEDIA_TYPE: _BINARY_CONTENT}


def _build_responses(operation: Operation) -> dict[str, Json]:
    statuses = {400, 401, 414, 422, 503, *operation.extra_statuses}
    if "<" in operation.rule:
        statuses.add(404)
    if operation.method != "GET":
        statuses.add(403)
    if operation.body:
        statuses.update((408, 413))
    problem = {"content": {PROBLEM_MEDIA_TYPE: {"schema": _build_ref(Problem)}}}
    responses: dict[int, Json] = {status: {} if status == 304 else problem for status in statuses}

    content = _build_file_content(operation.formats)
    if schemas := [
        {"type": "null"} if model is NoneType else _build_ref(model)
        for model in operation.response_models
    ]:
        content[JSON_MEDIA_TYPE] = {"schema": {"anyOf": schemas} if schemas[1:] else schemas[0]}
    responses[operation.status] = {"content": content} if content else {}
    return {
        str(status): {"description": HTTPStatus(status).phrase} | responses[status]
        for status in sorted(responses)
    }
