import json
import threading

import pytest
import zmq

from stemline.errors import StemlineError
from stemline.link import listener


def hear(count, *messages):
    """The first messages that `listen` gives from a publisher that sends these."""
    with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
        port = socket.bind_to_random_port("tcp://127.0.0.1")

        def send():
            socket.recv(), socket.recv()  # a subscription for each topic
            for topic, fields in messages:
                socket.send_multipart([topic, json.dumps({"version": 1, "run": "a"} | fields).encode()])

        (sender := threading.Thread(target=send)).start()
        stream = listener.listen(f"tcp://127.0.0.1:{port}")
        try:
            return [next(stream) for _ in range(count)]
        finally:
            sender.join()
            stream.close()


def test_lost_picks_are_noticed_from_either_topic_but_a_restart_is_no_loss(caplog):
    picks = [(b"pick", {"seq": seq}) for seq in (5, 6, 9)]
    hear(
        5,
        (b"news", {}),
        *picks,
        (b"status", {"last_pick_seq": 10, "state": "running"}),
        (b"pick", {"run": "b", "seq": 50}),
    )
    assert caplog.messages == ["picks 7 to 8 were lost", "picks 10 to 10 were lost"]


@pytest.mark.parametrize(("fields", "message"), [({"version": 2}, "wire format 2"), ({}, "not a Stemline message")])
def test_a_message_that_cannot_be_understood_is_an_error(fields, message):
    with pytest.raises(StemlineError, match=message):
        hear(1, (b"pick", fields))
