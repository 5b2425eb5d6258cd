import os
import shutil
import uuid
from collections import UserString

import pytest

from streambayes.io.storage import buckets, objects
from tests.io.follow.conftest import follow, store  # noqa: F401
from tests.io.storage import servers
from tests.server.listeners import make_certificates


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {program} command")


@pytest.fixture(scope="package")
def endpoint(tmp_path_factory):
    require("weed")
    with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    """Sets variables, or removes those given as None, and has the clients read them anew."""

    def forget():
        buckets._open_store.cache_clear()
        buckets._aws_session.cache_clear()

    def change(**variables):
        for name, value in variables.items():
            monkeypatch.delenv(name, False) if value is None else monkeypatch.setenv(name, value)
        forget()

    own = ("AWS_", "GOOGLE_", "SSL_CERT_", "REQUESTS_", "CURL_")
    change(**{name: None for name in os.environ if name.startswith(own)})
    monkeypatch.setattr(objects, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(objects, "RETRIES", 3)
    yield change
    forget()


@pytest.fixture
def load(load):
    """Takes text as a path. The fixture that it wraps would save text in a file."""
    return lambda path, *arguments, **options: load(UserString(path), *arguments, **options)


class Folder:
    """A folder of the bucket that one test has to itself."""

    def __init__(self, endpoint, parent=""):
        self.key, self.store = parent + uuid.uuid4().hex[:8], servers.open_bucket(endpoint)
        self.url = f"s3://{servers.BUCKET}/{self.key}"

    def put(self, name, data):
        self.store.put(f"{self.key}/{name}", data.encode() if isinstance(data, str) else data)
        return f"{self.url}/{name}"

    def get(self, name):
        return bytes(self.store.get(f"{self.key}/{name}").bytes())

    def delete(self, name):
        self.store.delete(f"{self.key}/{name}")

    def names(self):
        found = self.store.list(self.key).collect()
        return sorted(each["path"].removeprefix(f"{self.key}/") for each in found)

    def mirror(self, folder, name):
        for file in filter(lambda file: file.is_file(), folder.rglob("*")):
            self.put(f"{name}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{name}"


@pytest.fixture
def s3(endpoint, settings):
    settings(**servers.cloud_environment(endpoint))
    return Folder(endpoint)


@pytest.fixture
def public(endpoint, s3):
    return Folder(endpoint, f"{servers.PUBLIC_FOLDER}/")


@pytest.fixture
def proxy(endpoint, s3, settings):
    with servers.serving(servers.Proxy(endpoint)) as running:
        settings(AWS_ENDPOINT_URL=running.url)
        yield running


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    require("openssl")
    return make_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def web(certificates, settings):
    settings(SSL_CERT_FILE=str(certificates / "ca.pem"), no_proxy="127.0.0.1")
    server = servers.WebServer(certificates / "server.pem", certificates / "server.key")
    with servers.serving(server):
        yield server
