"""A subscriber that notices silence and lost picks."""

import json
import logging
from collections.abc import Iterator

import zmq

from stemline.errors import StemlineError
from stemline.link.messages import PICK, STATUS, VERSION, Message

log = logging.getLogger(__name__)

SILENCE_MS = 2000


def _parse(frames: list[bytes], address: str) -> tuple[str, Message, int]:
    """The topic, the message, and how many picks had been sent before it."""
    try:
        topic, message = frames[0].decode(), json.loads(frames[1])
        if message["version"] != VERSION:
            raise StemlineError(f"{address} speaks wire format {message['version']!r}; this Stemline reads {VERSION}")
        return topic, message, message["seq"] - 1 if topic == PICK else message["last_pick_seq"]
    except (ValueError, LookupError, TypeError) as error:
        raise StemlineError(f"{address} sent something that is not a Stemline message") from error


def listen(address: str) -> Iterator[tuple[str, Message]]:
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.setsockopt(zmq.LINGER, 0)
        socket.subscribe(PICK)
        socket.subscribe(STATUS)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            raise StemlineError(f"cannot listen to {address!r}; expected the form tcp://127.0.0.1:5555") from error
        run, heard = None, 0
        while True:
            if not socket.poll(SILENCE_MS):
                log.warning(
                    "nothing from %s for %g s; is it running, and does it allow this machine?",
                    address,
                    SILENCE_MS / 1000,
                )
            topic, message, sent_before = _parse(socket.recv_multipart(), address)
            if message["run"] == run and sent_before > heard:
                log.warning("picks %d to %d were lost", heard + 1, sent_before)
            run, heard = message["run"], sent_before + (topic == PICK)
            yield topic, message
