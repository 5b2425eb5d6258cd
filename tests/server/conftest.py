import pytest

from streambayes.server.transport import tcp
from streambayes.server.transport.http import listener, protocol
from streambayes.spelling import as_command


@pytest.fixture(autouse=True)
def _a_server_is_always_a_command():
    with as_command():
        yield


@pytest.fixture(autouse=True)
def _a_busy_machine_is_no_slow_client(monkeypatch):
    for module, name in [
        (tcp, "_HANDSHAKE_SECONDS"),
        (tcp, "_LINGER_SECONDS"),
        (protocol, "HEAD_SECONDS"),
        (protocol, "_LINGER_SECONDS"),
        (listener, "HEAD_SECONDS"),
    ]:
        monkeypatch.setattr(module, name, 60)
