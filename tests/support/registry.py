"""A Schema Registry in this process, which confluent-kafka's own serializers register with."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message_factory import GetMessageClass

from stream_nb.formats.registered.protoc import compile_schema

# For each kind of Python value: its type in Avro, in Protobuf and in JSON Schema.
_TYPES = {
    float: ("double", "double", "number"),
    int: ("long", "int64", "integer"),
    str: ("string", "string", "string"),
    bool: ("boolean", "bool", "boolean"),
}
FORMATS = ("avro", "protobuf", "json")


class FakeRegistry:
    def __init__(self, tls=None):
        self.schemas, self.subjects, self.deleted = [], {}, set()
        self.failure = None  # a status and a body, in place of every answer
        self.authorization = None  # the header that it requires
        self.asked = []
        self.contexts = {}  # by name, the registries that stand for its other contexts
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                registry.asked.append(self.path)
                given = self.headers["Authorization"]
                if registry.authorization not in (None, given):
                    status, answer = 401, {"error_code": 401, "message": f"who is {given}?"}
                else:
                    status, answer = registry.failure or registry._answer(self.path, body)
                if status:
                    data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                    self.send_response(status)
                    self.send_header("Content-Length", len(data))
                    self.end_headers()
                    self.wfile.write(data)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, kind="AVRO", subject="s", references=()):
        """The prefix of its messages. A reference is a name, a subject and a version."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        listed = [dict(zip(("name", "subject", "version"), r, strict=True)) for r in references]
        entry = self._register(subject, {"schema": text, "schemaType": kind, "references": listed})
        return b"\0" + entry["id"].to_bytes(4)

    def serializer(self, format, fields, topic="t", part=MessageField.VALUE, **conf):
        """For flat records whose `fields` are all optional, and have these Python types."""
        client, context = SchemaRegistryClient({"url": self.url}), SerializationContext(topic, part)
        own = {name: _TYPES[kind][FORMATS.index(format)] for name, kind in fields.items()}
        prepare = dict
        if format == "avro":
            listed = [{"name": n, "type": ["null", t], "default": None} for n, t in own.items()]
            schema = {"type": "record", "name": "Row", "fields": listed}
            serialize = AvroSerializer(client, json.dumps(schema), conf=conf)
        elif format == "json":
            properties = {name: {"type": [kind, "null"]} for name, kind in own.items()}
            schema = {"title": "Row", "type": "object", "properties": properties}
            serialize = JSONSerializer(json.dumps(schema), client, conf=conf)
        else:
            lines = (f"optional {t} {n} = {i};" for i, (n, t) in enumerate(own.items(), 1))
            prepare = message_class(f'syntax = "proto3"; message Row {{ {" ".join(lines)} }}')
            serialize = ProtobufSerializer(prepare, client, conf)

        def write(record, headers=None):
            context.headers = headers
            return serialize(prepare(**record), context)

        return write

    def _register(self, subject, request):
        schema = {
            key: request[key] for key in ("schema", "schemaType", "references") if request.get(key)
        }
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        if schema not in self.schemas:
            self.schemas.append(schema)
        versions = self.subjects.setdefault(subject, [])
        if (id := self.schemas.index(schema) + 1) not in versions:
            versions.append(id)
        return self._entry(id) | {"subject": subject, "version": versions.index(id) + 1}

    def _entry(self, id):
        return self.schemas[id - 1] | {"id": id, "guid": str(uuid.UUID(int=2**100 + id))}

    def _answer(self, path, body):
        url = urlsplit(path)
        parts = [unquote(part) for part in url.path.strip("/").split("/")]
        (hint,) = parse_qs(url.query).get("subject", [None])
        for name, context in self.contexts.items():
            if hint in context.subjects:
                status, answer = context._answer(path, body)
                return status, answer | {"subject": f":.{name}:{hint}"}
            if f"/:.{name}:" in unquote(path):
                return context._answer(unquote(path).replace(f":.{name}:", ""), body)
        match parts:
            case ["subjects", subject, "versions"] | ["subjects", subject] if body:
                return 200, self._register(subject, json.loads(body))
            case ["subjects", subject, "versions", version]:
                hidden = subject in self.deleted and "deleted" not in parse_qs(url.query)
                ids = self.subjects.get(subject, [])[int(version) - 1 :]
                return (200, self._entry(ids[0])) if ids and not hidden else _missing(40402)
            case ["schemas", "ids" | "guids" as kind, name]:
                id = int(name) if kind == "ids" else uuid.UUID(name).int - 2**100
                return (200, self._entry(id)) if 0 < id <= len(self.schemas) else _missing(40403)
            case ["associations", *_]:
                return 200, []
        return _missing(404)


def _missing(code):
    return 404, {"error_code": code, "message": "not found"}


def message_class(text, name="Row", references=None):
    return GetMessageClass(compile_schema(text, references or {}).message_types_by_name[name])
