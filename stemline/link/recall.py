"""Keeps the picks that are still in reach, and answers requests for them."""

import json
from collections import deque
from threading import Lock
from typing import NamedTuple

from stemline.link.messages import PICK, VERSION, Message, encode, stamped

MAX_PICKS = 8192
MAX_REQUEST_BYTES = 1024
FORM = f'{{"version": {VERSION}, "run": "...", "after": SEQ}}'


class _Kept(NamedTuple):
    seq: int
    expires_mm: float
    body: bytes


def _refusal(why: str) -> list[bytes]:
    return [encode({"version": VERSION, "error": f"{why}; expected one frame of JSON, {FORM}"}).encode()]


class Recall:
    """Safe for one thread to add to while another answers."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._picks: deque[_Kept] = deque(maxlen=MAX_PICKS)
        self._run, self._last_seq, self._scanned_mm = "", 0, 0.0

    def note(self, topic: str, message: Message, body: bytes) -> None:
        with self._lock:
            if message["run"] != self._run:
                self._run, self._last_seq, self._scanned_mm = message["run"], 0, 0.0
                self._picks.clear()
            if topic == PICK:
                self._last_seq = message["seq"]
                self._picks.append(_Kept(message["seq"], message["expires_mm"], body))
            else:
                self._scanned_mm = message["scanned_mm"]
            while self._picks and self._picks[0].expires_mm <= self._scanned_mm:
                self._picks.popleft()

    def answer(self, request: list[bytes]) -> list[bytes]:
        if len(request) != 1 or len(request[0]) > MAX_REQUEST_BYTES:
            return _refusal(f"the request is not one frame of at most {MAX_REQUEST_BYTES} bytes")
        try:
            asked = json.loads(request[0])
        except ValueError, RecursionError:
            return _refusal("the request is not JSON")
        if not isinstance(asked, dict) or asked.get("version") != VERSION:
            return _refusal(f"the request is not an object of version {VERSION}")
        if type(after := asked.get("after", 0)) is not int or after < 0:
            return _refusal("`after` is not a whole number from 0 up")
        with self._lock:
            run, last_seq, scanned_mm, kept = self._run, self._last_seq, self._scanned_mm, list(self._picks)
        after = after if asked.get("run", run) == run else 0
        head = {"version": VERSION, "run": run, "last_pick_seq": last_seq, "scanned_mm": scanned_mm}
        picks = (pick.body for pick in kept if pick.seq > after and pick.expires_mm > scanned_mm)
        return [stamped(head), *picks]
