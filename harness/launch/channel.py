"""Sends pickled messages over a socket. Reading never blocks on a message that has partly arrived."""

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("!Q")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        body = pickle.dumps(message, protocol=5)
        self._socket.sendall(_LENGTH.pack(len(body)) + body)

    def read(self) -> list[Any]:
        """Read once and return the messages that are complete. Raise `EOFError` if the peer is gone."""
        try:
            received = self._socket.recv(1 << 18)
        except OSError as error:
            raise EOFError from error
        if not received:
            raise EOFError
        self._buffer += received
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages

    def receive(self) -> Any:
        """Wait for a message, from a peer that sends one at a time."""
        while not (messages := self.read()):
            pass
        (message,) = messages
        return message

    def close(self) -> None:
        self._socket.close()
