"""A folder with a tokenizer, an ONNX network, and the settings of sentence-transformers."""

import hashlib
import json
import mmap
import os
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_info

from rrl._checks import Array

NETWORK = "onnx/model.onnx"  # full precision: a quantised network's answer depends on its batch
TOKENIZER = "tokenizer.json"
SETTINGS = (  # a model may lack any of these
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
    "config.json",
)
MAX_TOKENS = 256  # where sentence-transformers cuts for the default, whose tokenizer.json says 128
POOLED = "sentence_embedding"  # the output of a network that was exported with all its layers

POOLINGS: dict[str, Any] = {  # each along the axis of the tokens
    "cls": partial(np.take, indices=0),
    "max": np.max,
    "mean": np.mean,
    "lasttoken": partial(np.take, indices=-1),
}


class Settings(NamedTuple):
    """What sentence-transformers does before and after the network."""

    max_tokens: int
    pooling: str  # empty if none is stated
    layers: str  # after the pooling, such as Dense
    prompt: str
    lowers: bool

    @classmethod
    def of(cls, folder: Path, max_tokens: int | None) -> Self:
        """`max_tokens` comes before the tokenizer's limit, which only some copies of it state."""
        paths = map(folder.joinpath, SETTINGS)
        files: list[Any] = [json.loads(p.read_bytes()) if p.is_file() else {} for p in paths]
        stated, pooling, modules, prompts, tokenizer, config = files
        limits = tokenizer.get("model_max_length"), config.get("max_position_embeddings")
        limit = min((n for n in limits if n and 0 < n < 2**31), default=MAX_TOKENS)
        flags = [key for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
        modes = " and ".join(np.atleast_1d(pooling.get("pooling_mode", flags)))
        mode = re.sub(r"pooling_mode_|_tokens?\b", "", modes)
        if mode not in ("", *POOLINGS):
            raise ValueError(f"its pooling {mode!r} is not one of {', '.join(POOLINGS)}.")
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
        if prompt and not pooling.get("include_prompt", True):
            raise ValueError("it leaves its prompt out of the pooling, which is not supported.")
        layers = {module["type"].rpartition(".")[2] for module in modules}
        return cls(
            int(stated.get("max_seq_length") or max_tokens or limit),
            mode,
            " and ".join(sorted(layers - {"Transformer", "Pooling", "Normalize"})),
            prompt,
            bool(stated.get("do_lower_case")),
        )


def weight_files(folder: Path) -> list[str]:
    """The files in which the network keeps its weights, if they are not within it."""
    with (
        (folder / NETWORK).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        # In ONNX, each such tensor has the key "location", then its file's length and name.
        entries = re.findall(rb"(?s)\n\x08location\x12(?=(.)(.{1,127}))", data)
    return sorted({f"onnx/{name[: ord(size)].decode()}" for size, name in entries})


class Network:
    """A tokenizer, a transformer, and the pooling of its outputs."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its maker
        import onnxruntime
        import tokenizers

        self.settings = settings
        self.tokenizer = tokenizers.Tokenizer.from_file(folder / TOKENIZER).compile()
        self.truncation = tokenizers.Truncation(settings.max_tokens)
        options = onnxruntime.SessionOptions()
        threads = [pool["num_threads"] for pool in threadpool_info()]
        options.intra_op_num_threads = min(threads, default=0)  # it ignores OMP_NUM_THREADS
        self.session = onnxruntime.InferenceSession(
            folder / NETWORK, options, providers=["CPUExecutionProvider"]
        )
        outputs = [output.name for output in self.session.get_outputs()]
        self.output = outputs[0]
        self.pooling = settings.pooling or "mean"
        if POOLED in outputs and (settings.layers or not settings.pooling):
            self.output = self.pooling = POOLED
        elif settings.layers:
            raise ValueError(
                f"{NETWORK} lacks its layer {settings.layers}. Export it with {POOLED}."
            )
        self.width = self.embed(self.tokenize("")).shape[1]
        self.checksum = self._checksum(folder)

    def _checksum(self, folder: Path) -> str:
        """Of all that decides an embedding. Stored encoders hold it, so its form is fixed."""
        max_tokens, _, _, prompt, lowers = self.settings
        pooling = {"mean": "False", "cls": "True"}.get(self.pooling, self.pooling)
        checksum = hashlib.sha256(f"{max_tokens} {pooling}{prompt}{' lower' * lowers}".encode())
        for name in (NETWORK, TOKENIZER, *weight_files(folder)):
            with (folder / name).open("rb") as file:
                checksum.update(hashlib.file_digest(file, "sha256").digest())
        return checksum.hexdigest()

    def tokenize(self, text: str) -> list[int]:
        text = (self.settings.prompt + text).strip()
        text = text.encode(errors="replace").decode()  # a lone surrogate is no Unicode
        text = text.lower() if self.settings.lowers else text
        ids = self.tokenizer.encode(text, padding=None, truncation=self.truncation).ids
        return ids or [0]  # a network needs a token, and not every tokenizer adds one

    def embed(self, *texts: list[int]) -> Array:
        """The embeddings of texts that have equally many tokens."""
        ids = np.array(texts, np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        wanted = [given.name for given in self.session.get_inputs()]
        # ONNX Runtime's error names any other input that the network needs.
        feed = {name: known[name] for name in wanted if name in known}
        (pooled,) = self.session.run([self.output], feed)
        if pooled.ndim == 3:
            pooled = POOLINGS[self.pooling](pooled, axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
