"""Sending on a socket without ever waiting."""

import socket
import threading
from collections import deque
from contextlib import suppress

_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # macOS may lack it; Python ignores SIGPIPE unless it is told not to


class Backlog:
    """What the socket has no room for. A thread sends it, for as long as there is any."""

    def __init__(self) -> None:
        self._waiting: deque[memoryview] = deque()
        self._lock = threading.Lock()

    def send(self, to: socket.socket, data: bytes) -> None:
        with self._lock:
            if self._waiting:
                return self._waiting.append(memoryview(data))
            try:
                sent = to.send(data, socket.MSG_DONTWAIT | _NO_SIGNAL)
            except OSError as error:
                sent = 0 if isinstance(error, BlockingIOError) else len(data)
            if sent < len(data):
                self._waiting.append(memoryview(data)[sent:])
                threading.Thread(target=self._work_off, args=(to,), name="shardfeed-send", daemon=True).start()
        return None

    def _work_off(self, to: socket.socket) -> None:
        while True:
            with suppress(OSError):
                to.sendall(self._waiting[0], _NO_SIGNAL)
            with self._lock:
                self._waiting.popleft()
                if not self._waiting:
                    return
