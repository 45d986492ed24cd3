"""A pretrained sentence encoder, run by ONNX Runtime."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from tqdm import tqdm

from rrl._checks import Array
from rrl._frames import as_column, as_pandas, names_of
from rrl._store.state import Stored
from rrl._text.network import (
    MAX_TOKENS,
    NETWORK,
    SETTINGS,
    TOKENIZER,
    Network,
    Settings,
    weight_files,
)

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENS_AT_ONCE = 1024  # this bounds the memory, whatever the number of texts


class TextEncoder(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn texts into embeddings of length 1 with a pretrained network. Needs ``rrl[text]``.

    The default network is downloaded on first use (91 MB), and has 384 outputs. It reads a text's
    first 256 tokens, which are about 200 words, and it was trained on English.

    Parameters
    ----------
    model : str or path
        A name on the Hugging Face hub, or a folder, with ``onnx/model.onnx`` and
        ``tokenizer.json``. Its sentence-transformers settings, if it has them, say where to cut a
        text, how to pool its tokens, and which prompt comes first. A layer after the pooling
        must be within the network, whose output is then ``sentence_embedding``.
    revision : str, optional
        A commit, tag or branch on the hub. The default model's is pinned, and any other's is main.
    progress : bool
        On a terminal, show a progress bar once the work has taken two seconds.

    Attributes
    ----------
    model_, revision_ : str
        The name and the commit that `fit` found. A folder's revision is None.
    checksum_ : str
        Of the network, its weights, the tokenizer and their settings. After `fit`, `model` may be
        set to any copy of these, and others are refused. Saving stores only the checksum.
    n_features_out_ : int

    Examples
    --------
    >>> encoder = TextEncoder()  # nothing is downloaded yet
    >>> encoder.transform(["Where is my card?", None]).shape  # doctest: +SKIP
    (2, 384)
    """

    __module__ = "rrl"
    _version = 2

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.revision = revision
        self.progress = progress

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Fetch the network, and record which one it is. Nothing is learned from `X`."""
        network, self.revision_ = _open(os.fspath(self.model), self.revision)
        self.model_ = os.fspath(self.model)
        self.checksum_ = network.checksum
        self.n_features_out_ = network.width
        self._max_tokens = network.settings.max_tokens
        return self

    def transform(self, X: Any) -> Array:
        """Embed a list or one column of texts, as float32. A missing text counts as empty."""
        texts = _as_texts(X)
        network = self._network()
        embeddings = np.empty((len(texts), network.width), np.float32)
        shown = self.progress and sys.stderr.isatty()
        quiet: dict[str, Any] = {} if shown else {"disable": True}  # False beats TQDM_DISABLE
        with tqdm(total=len(texts), desc="Embedding", delay=2, leave=False, **quiet) as bar:
            for batch in _equal_lengths(map(network.tokenize, texts)):
                embeddings[list(batch)] = network.embed(*batch.values())
                bar.update(len(batch))
        return embeddings

    def _network(self) -> Network:
        model = os.fspath(self.model)
        if not hasattr(self, "checksum_"):
            return _open(model, self.revision)[0]
        revision = self.revision_ if model == self.model_ else self.revision
        network, _ = _open(model, revision, self._max_tokens)
        if network.checksum != self.checksum_:
            fitted = self.model_ + (f" at revision {self.revision_}" if self.revision_ else "")
            raise ValueError(
                f"The encoder in {model} is not the one that this model was fitted with, which was "
                f"{fitted}. Use a copy of that one, or fit again."
            )
        return network

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags


def _as_texts(X: Any) -> list[str]:
    if names_of(X) is not None:  # NumPy would lose the nulls of an Arrow dictionary
        X = as_pandas(X)
    cells = np.asarray(as_column(X), dtype=object)
    if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
        raise ValueError(f"X must be a list or one column of texts, but has shape {cells.shape}.")
    cells = np.where(pd.isna(cells), "", cells).ravel()
    return [c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in cells]


def _equal_lengths(texts: Iterable[list[int]]) -> Iterator[dict]:
    """Batches ``{row: tokens}`` of equally long texts. Unpadded, a text cannot feel its batch."""
    waiting: dict[int, dict] = defaultdict(dict)
    for row, tokens in enumerate(texts):
        length = len(tokens)
        waiting[length][row] = tokens
        if len(waiting[length]) >= TOKENS_AT_ONCE // length:
            yield waiting.pop(length)
    yield from waiting.values()


def _open(
    model: str, revision: str | None, max_tokens: int | None = None
) -> tuple[Network, str | None]:
    """The network in a folder or on the hub, and its commit there."""
    if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
        raise ImportError('Text needs the extra rrl[text]: pip install ".[text]" in the checkout.')
    folder = Path(model).expanduser()
    commit = None
    if not folder.is_dir():
        folder = _download(model, revision)
        commit = folder.name
        if model == DEFAULT_MODEL:  # another program may have put its tokenizer's limit there
            max_tokens = MAX_TOKENS
    if absent := [name for name in (NETWORK, TOKENIZER) if not (folder / name).is_file()]:
        raise FileNotFoundError(f"The encoder's folder {model} has no {' and no '.join(absent)}.")
    changed = tuple(map(os.path.getmtime, [folder / TOKENIZER, *folder.glob("onnx/*")]))
    try:
        return _load(folder.resolve(), Settings.of(folder, max_tokens), changed), commit
    except MemoryError:
        raise
    except Exception as error:  # both libraries raise classes of their own
        raise ValueError(f"The encoder in {folder} cannot be run: {error}") from error


@lru_cache(maxsize=1)
def _load(folder: Path, settings: Settings, changed: tuple[float, ...]) -> Network:
    """Keep the last network in memory, until one of its files is `changed`."""
    return Network(folder, settings)


def _download(model: str, revision: str | None) -> Path:
    """The folder in the hub's cache. A commit that is already there needs no connection."""
    from huggingface_hub import hf_hub_download

    revision = revision or (DEFAULT_REVISION if model == DEFAULT_MODEL else "main")
    settings = () if model == DEFAULT_MODEL else SETTINGS
    try:
        folder = Path(hf_hub_download(model, TOKENIZER, revision=revision)).parent
        hf_hub_download(model, NETWORK, revision=folder.name)
        if settings:  # the default has none, and holds its own weights
            for name in (*weight_files(folder), *settings):
                _download_if_any(model, name, folder.name)
    except Exception as error:  # the hub's classes, its HTTP library's, or a malformed name
        files = " ".join([f'"{NETWORK}*"', TOKENIZER, *settings])
        raise OSError(
            f"The encoder {model} is not a folder, and could not be downloaded. Check its name and "
            f"the connection. Or, on a machine that is online, run `hf download {model} {files} "
            f"--revision {revision} --local-dir FOLDER`, copy FOLDER here, and name it "
            f"as the encoder. ({type(error).__name__})"
        ) from error
    return folder


def _download_if_any(model: str, name: str, commit: str) -> None:
    """Only the hub, or a mirror, can say that a model lacks a file. Silence is an error."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if try_to_load_from_cache(model, name, revision=commit) is None:  # it was never asked for
            hf_hub_download(model, name, revision=commit)
    except errors.EntryNotFoundError as error:
        answer = getattr(error.__cause__, "response", None)  # a mirror's plain 404
        is_absent = getattr(answer, "status_code", None) == 404
        if isinstance(error, errors.LocalEntryNotFoundError) and not is_absent:
            raise
