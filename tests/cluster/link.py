"""A loopback relay in front of the API server, whose connections can be cut."""

import select
import socket
import threading
from contextlib import suppress


class Link:
    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port, self._generation, self._is_cut = self._listener.getsockname()[1], 0, False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        self._generation += 1

    def mend(self):
        self._is_cut = False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        generation = self._generation
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while generation == self._generation and not self._is_cut:
                for end in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    (server if end is client else client).sendall(data)
