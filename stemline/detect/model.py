"""The model file: one ONNX graph with its card and a checksum in the metadata."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from stemline.detect.card import FORMAT_VERSION, STRIDES, Card
from stemline.detect.migrate import from_format_1
from stemline.errors import SettingsError, StemlineError, explain

BUNDLED = Path(__file__).with_name("stem.onnx")
INPUT = "tiles"
OUTPUTS = tuple(f"stride{stride}" for stride in STRIDES)
MAX_BYTES = 1 << 30
CARD_KEY, CHECKSUM_KEY = "stemline", "stemline_sha256"
BLANK_CHECKSUM = b"#" * 64


@dataclass(frozen=True)
class Model:
    path: Path
    content: bytes
    card: Card
    checksum: str

    def with_threshold(self, threshold: float | None) -> "Model":
        if threshold is None:
            return self
        return replace(self, card=self.card.model_copy(update={"score_threshold": threshold}))


def seal(graph: onnx.ModelProto, card: Card) -> bytes:
    """A model file's bytes. The checksum covers all of them, with its own place blank."""
    onnx.helper.set_model_props(graph, {CARD_KEY: card.model_dump_json(), CHECKSUM_KEY: BLANK_CHECKSUM.decode()})
    blank: bytes = graph.SerializeToString()
    return blank.replace(BLANK_CHECKSUM, hashlib.sha256(blank).hexdigest().encode())


def load_model(path: Path | None = None) -> Model:
    path = path or BUNDLED
    if not path.is_file():
        raise SettingsError(f"model {path}: there is no such file")
    if path.stat().st_size > MAX_BYTES:
        raise StemlineError(f"model {path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return open_model(path, path.read_bytes())


def open_model(path: Path, content: bytes) -> Model:
    try:
        graph = onnx.load_model_from_string(content)
        metadata = {entry.key: entry.value for entry in graph.metadata_props}
        fields, checksum = json.loads(metadata[CARD_KEY]), metadata[CHECKSUM_KEY]
        version, written = fields["version"], checksum.encode()
    except (DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StemlineError(f"model {path} is damaged, or was not written by `stemline train`") from error
    if version not in (1, FORMAT_VERSION):
        raise StemlineError(f"model {path} has format {version!r}; this Stemline reads formats 1 to {FORMAT_VERSION}")
    if (
        len(written) != len(BLANK_CHECKSUM)
        or hashlib.sha256(content.replace(written, BLANK_CHECKSUM)).hexdigest() != checksum
    ):
        raise StemlineError(f"model {path} is damaged: its checksum does not match its content")
    try:
        card = Card.model_validate(from_format_1(graph, fields) if version == 1 else fields)
    except ValidationError as error:
        raise StemlineError(f"model {path}: {explain(error)}") from error
    return open_model(path, seal(graph, card)) if version == 1 else Model(path, content, card, checksum)
