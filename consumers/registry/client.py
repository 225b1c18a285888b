"""Schema Registry's REST API, as far as reading needs it."""

from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote as escape
from uuid import UUID

import msgspec

from stream_nb.errors import InputError, StreamNBError, quote
from stream_nb.formats.framing import SchemaId
from stream_nb.formats.registered.schemas import SchemaText, UnreadableSchemaError

from ..config.registry import RegistrySettings
from ..runtime.http_client import (
    HttpAnswer,
    NoAnswerError,
    UntrustedCertificateError,
    means_try_later,
    request,
)
from ..runtime.tls import client_context

_TIMEOUT_S = 5
_MAX_ANSWER_BYTES = 8 * 2**20
_MAX_REFERENCES = 500
_NOT_FOUND = (40401, 40402, 40403)  # a subject, a version, a schema


class RegistryDownError(StreamNBError):
    """A retriable failure: the registry gave no answer, or one that says to try later."""


class RegistryRefusalError(StreamNBError):
    """A permanent failure: the registry will answer the same until someone changes a setting."""


class _Reference(msgspec.Struct):
    """A schema's import of another, by that one's subject and version."""

    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    """The registry's JSON for one schema."""

    schema: str
    subject: str | None = None
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Failure(msgspec.Struct):
    """The registry's JSON for an error."""

    error_code: int


class RegistryClient:
    """A client that fetches schemas. It calls `on_request` before each request, as a heartbeat."""

    def __init__(self, settings: RegistrySettings, on_request: Callable[[], None]) -> None:
        self._settings = settings
        self._on_request = on_request
        self._name = f"the registry at {settings.url}"
        try:
            self._tls = client_context(settings.ssl_ca_file)
        except OSError as error:
            raise InputError(f"registry.ssl_ca_file must be PEM certificates: {error}") from None

    def schema(self, id: SchemaId, subject: str) -> SchemaText | None:
        """Fetch a schema and its references, or None if the registry lacks it.

        The registry looks in the context where `subject` has that id, and then in the default one.
        """
        if isinstance(id, UUID):  # the same in every context
            root = self._get(f"schemas/guids/{id}")
        else:
            root = self._get(f"schemas/ids/{id}?subject={escape(subject, safe='')}")
        if root is None:
            return None
        texts: dict[str, str] = {}
        self._add_references(root, texts, set())
        return SchemaText(root.schema_type or "AVRO", root.schema, texts)

    def probe(self) -> None:
        """Ask for a schema as a worker would, to test the URL and the credentials.

        The registry's "no such schema" passes too.
        """
        self._get("schemas/ids/1")

    def _add_references(self, answer: _Answer, texts: dict[str, str], asked: set[str]) -> None:
        """Fetch the schemas that `answer` refers to into `texts`, each after those that it needs.

        `asked` holds the names that were met already, so that a cycle ends.
        """
        for reference in answer.references or ():
            if reference.name in asked:
                continue
            asked.add(reference.name)
            if len(asked) > _MAX_REFERENCES:
                raise UnreadableSchemaError(f"has over {_MAX_REFERENCES} references")
            subject = escape(_in_context_of(answer.subject, reference.subject), safe="")
            version = reference.version
            found = self._get(f"subjects/{subject}/versions/{version}?deleted=true")
            if found is None:
                raise UnreadableSchemaError(
                    f"refers to version {version} of {quote(reference.subject)}, which is gone"
                )
            self._add_references(found, texts, asked)
            texts[reference.name] = found.schema

    def _get(self, path: str) -> _Answer | None:
        """Fetch the schema at `path`. Return None if the registry says that there is none.

        Any other failure is raised as an outage or as a refusal. No error quotes the answer's body:
        a proxy may echo the request's headers in it.
        """
        status, body = self._exchange(path)
        try:
            if status == HTTPStatus.OK:
                return msgspec.json.decode(body, type=_Answer)
            if status == HTTPStatus.NOT_FOUND:
                failure = msgspec.json.decode(body, type=_Failure)
                if failure.error_code in _NOT_FOUND:
                    return None
        except (ValueError, RecursionError):
            pass
        if means_try_later(status):
            raise RegistryDownError(f"{self._name} answers with HTTP {status}")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise RegistryRefusalError(
                f"{self._name} refuses to show {path} (HTTP {status}). Check registry.username and"
                " registry.password, or registry.token, and that they may read schemas"
            )
        raise RegistryRefusalError(
            f"{self._name} gives no registry's answer for {path} (HTTP {status})."
            " Check registry.url"
        )

    def _exchange(self, path: str) -> HttpAnswer:
        """GET `path` with the credentials, and return the answer, whatever its status."""
        self._on_request()
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        authorization = self._settings.authorization()
        if authorization:
            headers["Authorization"] = authorization
        try:
            answer = request(
                f"{self._settings.url}/{path}",
                headers,
                tls=self._tls,
                timeout_s=_TIMEOUT_S,
                max_bytes=_MAX_ANSWER_BYTES,
                follow_redirects=True,  # the credentials do not follow to another origin
            )
        except UntrustedCertificateError as error:
            raise RegistryRefusalError(
                f"{self._name} has a certificate that is not trusted ({error})."
                " Check registry.ssl_ca_file, and the host in registry.url"
            ) from None
        except NoAnswerError as error:
            raise RegistryDownError(f"cannot reach {self._name}: {error}") from None
        if len(answer.body) > _MAX_ANSWER_BYTES:
            raise UnreadableSchemaError(f"is over {_MAX_ANSWER_BYTES:,} bytes long")
        return answer


def _in_context_of(parent: str | None, subject: str) -> str:
    """Qualify a reference's subject with its parent's context, unless it names its own.

    >>> _in_context_of(":.eu:orders-value", "card"), _in_context_of("orders-value", "card")
    (':.eu:card', 'card')
    """
    if parent and parent.startswith(":.") and not subject.startswith(":."):
        return f":{parent.split(':')[1]}:{subject}"
    return subject
