"""The PUB socket."""

import time
from contextlib import ExitStack

import zmq
from zmq.auth.thread import ThreadAuthenticator

from stemline.errors import StemlineError
from stemline.link.messages import Message, encode
from stemline.settings import PublishSettings

LINGER_MS = 500
MAX_INCOMING_BYTES = 1024
"""A subscriber sends only its handshake and its topics."""


class Publisher:
    """Never blocks. One thread at a time may use it."""

    def __init__(self, settings: PublishSettings) -> None:
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            if settings.allow:
                guard = ThreadAuthenticator(context)
                guard.start()
                stack.callback(guard.stop)
                guard.allow("127.0.0.1", *map(str, (settings.host_and_port[0], *settings.allow)))  # this machine too
            self._socket = stack.enter_context(context.socket(zmq.PUB))
            self._socket.setsockopt(zmq.LINGER, LINGER_MS)
            self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_INCOMING_BYTES)
            if settings.allow:
                self._socket.setsockopt(zmq.ZAP_DOMAIN, b"stemline")  # without one, nobody is asked
            try:
                self._socket.bind("tcp://{}:{}".format(*settings.host_and_port))
            except zmq.ZMQError as error:
                raise StemlineError(f"publish.address {settings.address}: {zmq.strerror(error.errno or 0)}") from error
            self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
            self.close = stack.pop_all().close

    def send(self, topic: str, message: Message) -> None:
        self._socket.send_multipart([topic.encode(), encode(message | {"sent_unix_s": round(time.time(), 4)}).encode()])
