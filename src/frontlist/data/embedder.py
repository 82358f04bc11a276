"""A sentence-embedding model on ONNX Runtime, from the Hugging Face hub or from a folder."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_TOKENS, MOST_CHARACTERS, TOKENS_AT_ONCE = 256, 4000, 512

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_LIMITS = "sentence_bert_config.json"


class Embedder:
    """Texts as vectors of length 1. Threads may share one."""

    def __init__(self, folder: Path, graph: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(folder / _TOKENIZER)
        most = _settings(folder / _LIMITS).get("max_seq_length") or MOST_TOKENS
        tokenizer.padding, tokenizer.truncation = None, Truncation(min(most, MOST_TOKENS))
        self._tokenizer = tokenizer.compile()
        self._takes_first = bool(_settings(folder / _POOLING).get("pooling_mode_cls_token"))
        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the cores from recommendations.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.width = self._run(np.array([self._tokenizer.encode("a").ids])).shape[1]

    def embed(self, texts: Sequence[str]) -> Floats:
        """A batch holds texts of one length, so no work is spent on padding."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        for row, text in enumerate(texts):
            tokens = self._tokenizer.encode(text[:MOST_CHARACTERS]).ids
            by_length.setdefault(len(tokens), []).append((row, tokens))
        vectors = np.empty((len(texts), self.width), np.float32)
        for length, alike in by_length.items():
            size = TOKENS_AT_ONCE // length
            for first in range(0, len(alike), size):
                rows, batch = zip(*alike[first : first + size], strict=True)
                vectors[list(rows)] = self._run(np.array(batch))
        return vectors

    def _run(self, tokens: np.ndarray) -> Floats:
        given = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        if states.ndim == 3:
            states = states[:, 0] if self._takes_first else states.mean(axis=1)
        return states / np.linalg.norm(states, axis=1, keepdims=True)


def pinned(model: str, revision: str = "") -> tuple[str, str]:
    """The model's lasting name and its revision: a commit on the hub, or a folder's digest."""
    folder, graph = _fetch(model, revision)
    if not Path(model).expanduser().is_dir():
        return model, folder.name
    with graph.open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update((folder / _TOKENIZER).read_bytes())
    return str(folder.resolve()), digest.hexdigest()[:40]


@lru_cache(maxsize=2)
def load_embedder(model: str, revision: str) -> Embedder:
    """A revision that is already on this machine needs no network."""
    if pinned(model, revision)[1] != revision:
        raise InputError(f"the embedding model in {model} has changed since the fit. Fit again")
    folder, graph = _fetch(model, revision)
    try:
        return Embedder(folder, graph)
    except Exception as error:  # ONNX Runtime's errors share no narrower type.
        raise InputError(f"the embedding model {model!r} cannot be run: {error}") from error


def _fetch(model: str, revision: str) -> tuple[Path, Path]:
    """The folder of the model's files, and its ONNX graph."""
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError(
            f"embedding text with {model!r} needs the text extra: "
            "pip install '.[text]' in frontlist's clone"
        )
    if not (folder := Path(model).expanduser()).is_dir():
        folder = _download(model, revision)
    graph = next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
    if graph is None or not (folder / _TOKENIZER).is_file():
        raise InputError(
            f"the embedding model {model!r} must have the files {_TOKENIZER} and {_GRAPHS[0]}"
        )
    return folder, graph


def _download(model: str, revision: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    files = [*_GRAPHS, *(f"{each}_data" for each in _GRAPHS), _TOKENIZER, _POOLING, _LIMITS]
    try:
        with disable_progress_bars():
            return Path(snapshot_download(model, revision=revision or None, allow_patterns=files))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the embedding model {model!r} is not a folder, and could not be fetched from the "
            f"Hugging Face hub: {cause}"
        ) from error


def _settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
