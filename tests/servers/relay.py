"""A loopback relay in front of a Kafka listener, which can hold traffic as a cut link does."""

import queue
import socket
import struct
import threading
import time
from contextlib import suppress

from tests.servers.process import HOST, free_port

_HEADER = struct.Struct(">iHHih")
"""The start of every request: size, API, version, correlation id, length of the client's id."""


class Relay:
    """Passes connections from `address` on to the port `target`, between `open` and `close`.

    A held connection stays open and says nothing. Once it is let go, its bytes arrive late, as
    TCP's retransmissions would bring them. `held` counts the times that bytes were held up.
    Bytes take `delay_s` in each direction.
    """

    def __init__(self, delay_s=0.0):
        self._delay_s = delay_s
        self._port, self.target = free_port(), free_port()
        self.address = f"{HOST}:{self._port}"
        self.held = 0
        self._rules, self._changed = {}, threading.Condition()
        self._listener = None

    def open(self):
        self._listener = socket.create_server((HOST, self._port))
        _in_background(self._accept, self._listener)

    def close(self):
        """Refuse new connections, as the port of a dead process does."""
        if self._listener:
            _hang_up(self._listener)
            self._listener = None

    def hold(self, name, applies_to):
        """Hold the connections for whose client id `applies_to` is true, until `let_go(name)`."""
        with self._changed:
            self._rules[name] = applies_to

    def let_go(self, name):
        with self._changed:
            self._rules.pop(name, None)
            self._changed.notify_all()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                _in_background(self._serve, listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError, struct.error):
            header = client.recv(_HEADER.size, socket.MSG_WAITALL)
            name = client.recv(max(0, _HEADER.unpack(header)[-1]), socket.MSG_WAITALL)
            client_id = name.decode(errors="replace")
            self._await_passage(client_id)
            with socket.create_connection((HOST, self.target)) as server:
                server.sendall(header + name)
                answers = _in_background(self._pump, server, client, client_id)
                self._pump(client, server, client_id)
                answers.join()

    def _pump(self, source, sink, client_id):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in self._arrivals(source):
                self._await_passage(client_id)
                sink.sendall(data)
        # Not even the news that one end has gone crosses a cut link.
        self._await_passage(client_id)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _arrivals(self, source):
        chunks = iter(lambda: source.recv(1 << 16), b"")
        if not self._delay_s:
            yield from chunks
            return
        under_way = queue.SimpleQueue()

        def read():
            with suppress(OSError):
                for data in chunks:
                    under_way.put((time.monotonic() + self._delay_s, data))
            under_way.put(None)

        _in_background(read)
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            yield data

    def _await_passage(self, client_id):
        def is_free():
            return not any(applies_to(client_id) for applies_to in self._rules.values())

        with self._changed:
            self.held += not is_free()
            self._changed.wait_for(is_free)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _hang_up(listener):
    # Closing alone would leave `accept` waiting, and the port open.
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
