"""Accepts HTTP connections, and runs the event loop that serves them."""

import asyncio
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

from uvicorn.config import Config
from uvicorn.server import ServerState

from streambayes.io.net.addresses import Address
from streambayes.server.context import ServerContext
from streambayes.server.transport.http.app import App
from streambayes.server.transport.http.protocol import HEAD_SECONDS, GuardedHttpProtocol
from streambayes.server.transport.http.responses import raw_error_response
from streambayes.server.transport.limiter import bind


def listen(address: Address, context: ServerContext) -> "HttpListener":
    """Start an HTTP server, with TLS if the context has a certificate."""
    return HttpListener(bind(address), address, context)


class HttpListener:
    """Runs the `App` on a thread of its own.

    It takes the place of `uvicorn.Server`, which counts a connection only after its TLS handshake,
    and which wants the process's signals.
    """

    def __init__(self, bound: socket.socket, address: Address, context: ServerContext) -> None:
        self._server_socket, self._context, self._tls = bound, context, context.access.tls_context()
        scheme = "https" if self._tls else "http"
        self.url = str(replace(address, scheme=scheme, port=bound.getsockname()[1]))
        self._app, self._state = App(context), ServerState()
        self._config = Config(
            self._app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=context.limits.idle_seconds,  # type: ignore[arg-type]
        )
        self._config.load()
        self._open: set[socket.socket] = set()
        self._loop = asyncio.new_event_loop()
        self._deadline: asyncio.Future[float] = self._loop.create_future()
        self._thread = threading.Thread(target=self._run, name="streambayes-http", daemon=True)
        bound.setblocking(False)
        self._thread.start()

    def drain(self, deadline: float) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._deadline.set_result, deadline)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        """Serve until a deadline is set, and then let open requests finish by that deadline."""
        async with self._app.running():
            with self._server_socket:
                tasks = list(map(asyncio.create_task, (self._accept(), self._check_timeouts())))
                deadline = await self._deadline
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            self._app.changes.end()
            while (self._open or self._state.tasks) and time.monotonic() < deadline:
                # Again and again, for those that were still in their TLS handshake.
                for connection in list(self._state.connections):
                    connection.shutdown()
                await asyncio.sleep(0.005)
            for connection in list(self._state.connections):
                connection.transport.abort()
            for task in self._state.tasks:
                task.cancel()
            await asyncio.gather(asyncio.sleep(0), *self._state.tasks, return_exceptions=True)

    async def _accept(self) -> None:
        """Accept clients up to the limit. A TLS handshake takes memory, so it counts too."""
        while True:
            try:
                client, _ = self._server_socket.accept()
            except BlockingIOError:
                await self._wait_for_client()
                continue
            except OSError:
                # The process is out of descriptors, or the client has left already.
                await asyncio.sleep(0.05)
                continue
            client.setblocking(False)
            if len(self._open) < self._context.limits.connections:
                self._open.add(client)
                self._context.connections["http"] = len(self._open)
                task = asyncio.create_task(self._connect(client))
                self._state.tasks.add(task)
                task.add_done_callback(self._state.tasks.discard)
            else:
                self._refuse(client)
            await asyncio.sleep(0)

    async def _wait_for_client(self) -> None:
        """Wait until a client can be accepted.

        The loop's own `sock_accept` would lose a client that came just as it was cancelled.
        """
        is_readable = asyncio.Event()
        self._loop.add_reader(self._server_socket, is_readable.set)
        try:
            await is_readable.wait()
        finally:
            self._loop.remove_reader(self._server_socket)

    async def _connect(self, client: socket.socket) -> None:
        """Do any TLS handshake, and hand the socket to a `GuardedHttpProtocol`."""

        def forget() -> None:
            self._open.discard(client)
            self._context.connections["http"] = len(self._open)

        timeout = min(HEAD_SECONDS, self._context.limits.idle_seconds) if self._tls else None
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(
                lambda: GuardedHttpProtocol(self._config, self._state, self._context, forget),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=timeout,
                ssl_shutdown_timeout=timeout and 1,
            )
        except (OSError, asyncio.CancelledError):
            self._context.refusals["http"] += 1
            client.close()
            forget()

    def _refuse(self, client: socket.socket) -> None:
        self._context.refusals["http"] += 1
        with client, suppress(OSError):
            if not self._tls:
                client.send(raw_error_response(self._context.limits.connections_error()))
                client.shutdown(socket.SHUT_WR)
                # Closing with bytes unread would reset the connection.
                client.recv(2**16)

    async def _check_timeouts(self) -> None:
        while True:
            await asyncio.sleep(min(self._context.limits.idle_seconds / 4, 1))
            for connection in list(self._state.connections):
                assert isinstance(connection, GuardedHttpProtocol)
                connection.check_timeouts(time.monotonic())
