"""Receivers of alerts on loopback: one that records them and can fail, and a real Alertmanager."""

import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.server.processes import request, reserved_port, until
from tests.server.transport.http.serving import program


class Receiver(ThreadingHTTPServer):
    """`behave` gives each request's fate: a status, "cut" for no reply, or "hang"."""

    def __init__(self, behave=lambda: 200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behave, self.requests, self.accepted = behave, [], []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/api/v2/alerts"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender may be killed in the middle of a request."""

    def history(self, label="k"):
        """For each value of a label, "firing" and "resolved" as they came, without repeats."""
        found = {}
        for alert in list(self.accepted):
            states = found.setdefault(alert["labels"].get(label), [])
            states += [alert["state"]] * (states[-1:] != [alert["state"]])
        return found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, alerts))
        if (fate := self.server.behave()) == "hang":
            self.server.closing.wait()
        if fate == 200:
            for alert in alerts:
                has_ended = datetime.fromisoformat(alert["endsAt"]) <= datetime.now(UTC)
                self.server.accepted.append(
                    alert | {"state": "resolved" if has_ended else "firing"}
                )
        if isinstance(fate, int):
            self.send_response(fate)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def alertmanager(folder):
    """Its URL for alerts, which lists the active ones too."""
    (folder / "am.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    with reserved_port() as port:
        command = [
            program("prometheus-alertmanager"),
            f"--config.file={folder}/am.yml",
            f"--storage.path={folder}/am",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        url = f"http://127.0.0.1:{port}/api/v2/alerts"

        def is_ready():
            with suppress(OSError):
                return request(url) == []

        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                until(is_ready)
                yield url
            finally:
                process.kill()
