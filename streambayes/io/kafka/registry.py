"""Decodes messages in Confluent's wire format to JSON, with the schemas of a schema registry.

Such a message is a zero byte, a schema's id in four bytes, and the payload. Newer producers may put
a one and the schema's GUID in a header instead, which the source then joins to the payload.
"""

import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from streambayes.errors import DataError, UsageError, needs_extra
from streambayes.io.kafka.client import REGISTRY_URL, TopicConfig, UnreachableError, wait_for
from streambayes.spelling import opt

with needs_extra("registry", "Reading a schema registry"):
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
    from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError
    from httpx2 import HTTPError

    from streambayes.io.kafka import payloads

_PREFIX_BYTES = {0: 5, 1: 17}
"""The length of the prefix that names a message's schema, by its first byte."""
_URL = re.compile(r"(https?://)(?:[^@/?#]*@)?((?:\[[\da-fA-F:.]+\]|[\w.-]+)(?::\d+)?(?:/[^@?#]*)?)")
_NUMBERS = ("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")
_DEFAULTS = {"timeout": "10"}
"""The client's own default is to wait for ever."""
_SCHEMA_NOT_FOUND = 40403
_PASSING_STATUSES = (408, 429, *range(500, 600))


class SchemaRegistry:
    """The schemas of one topic's messages. Each is fetched once, by `load`, before `decode`."""

    def __init__(self, config: TopicConfig, stop: threading.Event) -> None:
        self._config, self._stop = config, stop
        self._name = f"the schema registry at {_hide_credentials(config.registry.get('url', ''))}"
        try:
            self._client = SchemaRegistryClient(_client_settings(config.registry))
        except (ValueError, TypeError, OSError) as error:
            cause = config.redact(str(error)).rstrip(".")
            raise UsageError(
                f"{opt.kafka}: the settings of {self._name} are wrong: {cause}."
            ) from None
        self._executor = ThreadPoolExecutor(1, "streambayes-registry")
        self._readers: dict[bytes, payloads.Reader] = {}

    def close(self) -> None:
        """Close the client, after any request that is still waiting for its answer."""
        self._executor.submit(self._client.close)
        self._executor.shutdown(wait=False)

    @staticmethod
    def is_framed(data: bytes) -> bool:
        """Return whether a message begins as the wire format does."""
        return data[0] in _PREFIX_BYTES

    def load(self, messages: Iterable[bytes]) -> None:
        """Fetch the new schemas of these framed messages.

        Raises UnreachableError if the registry may answer later, and DataError if it refuses or a
        schema cannot be used. An id that it lacks is asked for again the next time.
        """
        prefixes = {data[: _PREFIX_BYTES[data[0]]] for data in messages}
        for prefix in filter(_is_possible, sorted(prefixes - self._readers.keys())):
            with self._naming_errors():
                reader = wait_for(self._executor.submit(self._fetch_reader, prefix), self._stop)
            if reader is not None:
                self._readers[prefix] = reader

    def decode(self, data: bytes) -> str:
        """Return a framed message as JSON, or raise DataError with the problem of its row."""
        prefix = data[: _PREFIX_BYTES[data[0]]]
        if (reader := self._readers.get(prefix)) is None:
            if not _is_possible(prefix):
                raise DataError("is neither JSON nor in Confluent's wire format")
            raise DataError(f"has the schema {_schema_id(prefix)}, which {self._name} lacks")
        try:
            return reader(data[len(prefix) :])
        except Exception as error:
            # fastavro has no error of its own: damaged bytes raise whatever they run into.
            cause = str(error).rstrip(".") or "it ends too soon"
            raise DataError(f"does not fit its schema {_schema_id(prefix)} ({cause})") from None

    def _fetch_reader(self, prefix: bytes) -> payloads.Reader | None:
        """Return the reader of a schema's payloads, or None if the registry has no such schema."""
        id, client = _schema_id(prefix), self._client
        fetch: Callable[..., Schema] = client.get_schema_by_guid if prefix[0] else client.get_schema
        try:
            schema, format = fetch(id), None
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND:
                return None
            raise
        if schema.schema_type == "PROTOBUF":
            # Python cannot parse a .proto file, so the registry is asked for its compiled form.
            client.clear_caches()  # type: ignore[no-untyped-call]
            schema = fetch(id, fmt=(format := "serialized"))
        references: dict[str, str] = {}
        self._fetch_references(schema, format, references)
        try:
            return payloads.READERS[schema.schema_type or "AVRO"](
                schema.schema_str or "", references
            )
        except Exception as error:
            raise DataError(
                f"{self._config}: the {schema.schema_type} schema {id} of {self._name} cannot be "
                f"used ({type(error).__name__}: {str(error).rstrip('.')})."
            ) from None

    def _fetch_references(self, schema: Schema, format: str | None, found: dict[str, str]) -> None:
        """Add the schemas that this one refers to, each after those that it refers to itself."""
        for each in schema.references or () if schema.schema_type != "JSON" else ():
            if each.name and each.subject and each.version and each.name not in found:
                other = self._client.get_version(each.subject, each.version, True, format).schema
                self._fetch_references(other, format, found)
                found[each.name] = other.schema_str or ""

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Name the registry in its errors. What it wrote is left out: a proxy may echo headers."""
        try:
            yield
        except DataError:
            raise
        except SchemaRegistryError as error:
            status = error.http_status_code
            answer = f"{self._name} answers with the HTTP status {status}"
            if status in _PASSING_STATUSES:
                raise UnreachableError(answer) from None
            setting = (
                "schema.registry.basic.auth.user.info" if status in (401, 403) else REGISTRY_URL
            )
            raise DataError(f"{self._config}: {answer}. Check {opt.kafka} {setting}.") from None
        except (HTTPError, OAuthTokenError) as error:
            cause = self._config.redact(str(error)).rstrip(".")
            raise UnreachableError(f"{self._name} cannot be reached ({cause})") from None
        except (ValueError, TypeError, AttributeError):
            raise DataError(
                f"{self._config}: {self._name} does not answer with a schema. Check {opt.kafka} "
                f"{REGISTRY_URL}."
            ) from None


def _hide_credentials(urls: str) -> str:
    """Check a list of URLs, and return it without their users and passwords.

    >>> _hide_credentials("https://key:secret@a:8081, https://b/registry")
    'https://a:8081,https://b/registry'
    """
    found = [_URL.fullmatch(url.strip()) for url in urls.split(",")]
    if None in found:
        raise UsageError(
            f"{opt.kafka} {REGISTRY_URL} takes a URL such as http://localhost:8081. A password "
            f"goes in {opt.kafka({'schema.registry.basic.auth.user.info': 'USER:PASSWORD'})}."
        )
    return ",".join(parts[1] + parts[2] for parts in found if parts)


def _client_settings(given: Mapping[str, str]) -> dict[str, Any]:
    settings = _DEFAULTS | dict(given)
    # Files that are written for Java have this, but here the credentials show where they are.
    settings.pop("basic.auth.credentials.source", None)
    return {name: float(value) if name in _NUMBERS else value for name, value in settings.items()}


def _is_possible(prefix: bytes) -> bool:
    """Return whether a prefix is whole, and any id in it fits the registry's signed integers."""
    return len(prefix) == _PREFIX_BYTES[prefix[0]] and (prefix[0] == 1 or prefix[1] < 0x80)


def _schema_id(prefix: bytes) -> int | str:
    return str(uuid.UUID(bytes=prefix[1:])) if prefix[0] else int.from_bytes(prefix[1:])
