"""A loopback TCP proxy that simulates a network partition."""

import contextlib
import socket
import threading


class TcpProxy:
    """Stops forwarding once a connection has sent `PARTITION_AFTER_BYTES`, until `resume`."""

    PARTITION_AFTER_BYTES = 2**20

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.partitioned, self._resumed = threading.Event(), threading.Event()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def resume(self):
        self._resumed.set()

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                for sockets in ((client, server), (server, client)):
                    threading.Thread(target=self._forward_bytes, args=sockets, daemon=True).start()

    def _forward_bytes(self, source, sink):
        byte_count = 0
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if (byte_count := byte_count + len(data)) > self.PARTITION_AFTER_BYTES:
                    self.partitioned.set()
                if self.partitioned.is_set():
                    self._resumed.wait()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
