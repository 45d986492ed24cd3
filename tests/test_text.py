"""The text encoder, against sentence-transformers and without a network."""

import json
import pickle
import re
import shlex
import shutil
import sys
import tracemalloc
from fnmatch import fnmatch
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer

import rrl
from chapters._sphinx.encoder import skip_chapter, why_no_encoder
from rrl import _text

# The first four numbers from sentence-transformers 6.3.0, with its all-MiniLM-L6-v2 at 1110a24.
REFERENCE = {
    "card": [-0.05791, 0.08301, -0.07154, 0.06567],
    "the quick brown fox jumps " * 40: [0.04561, -0.04419, 0.04879, 0.00144],
    "one word after another, without end. " * 625: [0.01991, -0.06527, 0.0367, -0.0551],
    "a " * 200 + "zebra " * 100: [-0.08784, -0.0479, 0.00059, -0.08654],
    "": [-0.11884, 0.0483, -0.00255, -0.01101],
    "Где моя карта? 我的卡在哪里 🙂": [0.05368, 0.09754, 0.09136, 0.02753],
    "Café [SEP] NAÏVE\tx\x00y": [-0.02368, -0.04245, -0.02802, 0.00627],
}


@pytest.fixture
def folder(tmp_path):
    """A copy of the default encoder, whose tokenizer may be changed."""
    source = _text._download(_text.DEFAULT_MODEL, None)
    (tmp_path / "onnx").mkdir()
    for name in (_text.NETWORK, _text.TOKENIZER):
        shutil.copyfile(source / name, tmp_path / name)
    return tmp_path


@pytest.fixture
def offline(monkeypatch):
    """A hub that cannot be reached, and no copy in its cache."""

    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    hub = pytest.importorskip("huggingface_hub", reason="It needs the extra rrl[text].")
    return lambda: monkeypatch.setattr(hub, "hf_hub_download", unreachable)


@pytest.mark.encoder
class TestWithTheNetwork:
    def test_it_agrees_with_sentence_transformers(self):
        found = rrl.TextEncoder().transform(list(REFERENCE))
        assert_allclose(found[:, :4], list(REFERENCE.values()), atol=3e-5)
        assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)

    def test_an_embedding_does_not_depend_on_its_batch(self, monkeypatch):
        texts = ["my card", "long " * 90, "a fee", "", "my card", "one more text"]
        encoder = rrl.TextEncoder()
        alone = np.vstack([encoder.transform([text]) for text in texts])
        assert_allclose(encoder.transform(texts), alone, atol=1e-6)
        monkeypatch.setattr(_text, "TOKENS_AT_ONCE", 4)
        assert_allclose(encoder.transform(texts[::-1]), alone[::-1], atol=1e-6)

    def test_odd_cells_are_read_as_text(self):
        odd = [None, np.nan, pd.NA, " \n", b"card", 7, "a\ud800"]
        plain = ["", "", "", "", "card", "7", "a?"]
        encoder = rrl.TextEncoder()
        assert_allclose(encoder.transform(odd), encoder.transform(plain), atol=1e-6)
        assert encoder.transform([]).shape == (0, 384)

    @pytest.mark.parametrize("column", ["query", ["query"]])
    def test_it_is_a_scikit_learn_transformer(self, column):
        table = pd.DataFrame({"query": ["my card", "a fee"], "age": [3, 4]}, index=[9, 5])
        step = make_column_transformer((rrl.TextEncoder(), column)).set_output(transform="pandas")
        found = clone(step).fit_transform(table)
        if column != "query" or not sklearn.__version__.startswith("1.6"):  # which drops it
            assert found.index.tolist() == [9, 5]
        assert_allclose(found, rrl.TextEncoder().transform(table["query"]), atol=1e-6)

    def test_memory_grows_only_by_the_result(self, monkeypatch):
        encoder = rrl.TextEncoder().fit()
        monkeypatch.setattr(_text.Network, "embed", lambda self, *texts: 0.0)
        tracemalloc.start()
        found = encoder.transform(["zebra " * 300] * 1000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * found.nbytes  # all the tokens at once would take six times as much

    def test_a_stored_encoder_opens_offline_and_takes_only_a_true_copy(self, folder, offline):
        fitted = rrl.TextEncoder().fit()
        expected = fitted.transform(["my card"])
        rrl.save(fitted, folder / "encoder.rrl")
        offline()
        for stored in (rrl.load(folder / "encoder.rrl"), pickle.loads(pickle.dumps(fitted))):
            assert stored.revision_ == _text.DEFAULT_REVISION
            assert_allclose(stored.set_params(model=folder).transform(["my card"]), expected)
        (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512}))
        assert_allclose(stored.transform(["my card"]), expected)  # as in a whole copy of the hub's
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 3}))
        with pytest.raises(ValueError, match=f"not the one.*at revision {_text.DEFAULT_REVISION}"):
            stored.transform(["my card"])

    def test_an_encoder_that_an_earlier_release_stored_still_fits_its_network(self):
        fitted = rrl.TextEncoder().fit()
        assert fitted.checksum_.startswith("5ab8c53f530ac88c")
        state = fitted.__getstate__() | {"state_version": 1}
        del state["_max_tokens"]
        (stored := rrl.TextEncoder()).__setstate__(state)
        assert_allclose(stored.transform(["my card"]), fitted.transform(["my card"]))

    def test_a_damaged_folder_is_named(self, folder):
        (folder / _text.NETWORK).write_text("version https://git-lfs")
        with pytest.raises(ValueError, match="cannot be run"):
            rrl.TextEncoder(folder).fit()
        (folder / _text.NETWORK).unlink()
        with pytest.raises(FileNotFoundError, match="has no onnx/model.onnx"):
            rrl.TextEncoder(folder).fit()


def message(*fields):
    """A protocol buffer of (number, value) pairs."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


WORDS = ["?", "a", "b", "c", "query:"]
TABLE = np.random.default_rng(0).normal(size=(700, 3)).astype(np.float32)


def write_toy(folder, files=(), inputs=("input_ids",), outputs=("states",), weights=None):
    """An encoder whose states are the rows of TABLE at the sum of its inputs.

    Any output but `states` is their minimum over the tokens.
    """
    pytest.importorskip("onnxruntime", reason="It needs the extra rrl[text].")
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    data = [(9, TABLE.tobytes())]
    if weights:
        (folder / "onnx" / weights).write_bytes(TABLE.tobytes())
        data = [(13, message((1, "location"), (2, weights))), (14, 1)]
    axis = message((1, "axes"), (8, 1), (20, 7)), message((1, "keepdims"), (3, 0), (20, 2))
    nodes = [
        [*((1, name) for name in inputs), (2, "at"), (4, "Add" if inputs[1:] else "Identity")],
        [(1, "table"), (1, "at"), (2, "states"), (4, "Gather")],
        [(1, "states"), (2, outputs[-1].replace("states", "-")), (4, "ReduceMin")]
        + [(5, attribute) for attribute in axis],
    ]
    graph = message(
        *((1, message(*node)) for node in nodes),
        (2, "toy"),
        (5, message((1, 700), (1, 3), (2, 1), (8, "table"), *data)),
        *((11, message((1, name), (2, message((1, message((1, 7))))))) for name in inputs),
        *((12, message((1, name), (2, message((1, message((1, 1))))))) for name in outputs),
    )
    (folder / _text.NETWORK).write_bytes(message((1, 8), (7, graph), (8, message((2, 13)))))
    vocabulary = {word: k for k, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordPiece", "vocab": vocabulary, "unk_token": "?"}
        | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    }
    for name, content in (dict(files) | {_text.TOKENIZER: tokenizer}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def assert_embeds(folder, text, expected):
    embedding = rrl.TextEncoder(folder).transform([text])[0]
    assert_allclose(embedding, expected / np.linalg.norm(expected), atol=1e-5)


A, B, C = ABC = TABLE[1:4]
POOLING = "1_Pooling/config.json"


@pytest.mark.parametrize(
    ("mode", "flag", "expected"),
    [
        ("cls", "cls_token", A),
        ("max", "max_tokens", ABC.max(axis=0)),
        ("mean", "mean_tokens", A + B + C),
        ("lasttoken", "lasttoken", C),
    ],
)
def test_every_pooling_in_both_spellings(tmp_path, mode, flag, expected):
    flags = {"pooling_mode_max_tokens": False} | {f"pooling_mode_{flag}": True}
    for pooling in ({"pooling_mode": mode}, flags):
        assert_embeds(write_toy(tmp_path, {POOLING: pooling}), "a b c", expected)


@pytest.mark.parametrize(
    ("stated", "tokenizer", "positions", "expected"),
    [(None, None, None, 256), (None, 512, 514, 512), (300, 512, 512, 300)]
    + [(None, 10**30, 400, 400), (None, 10**30, -1, 256)],
)
def test_where_a_text_is_cut(tmp_path, stated, tokenizer, positions, expected):
    files = {
        "sentence_bert_config.json": {"max_seq_length": stated},
        "tokenizer_config.json": {"model_max_length": tokenizer},
        "config.json": {"max_position_embeddings": positions},
        POOLING: {"pooling_mode": "lasttoken"},
    }
    assert_embeds(write_toy(tmp_path, files), "a " * (expected - 1) + "b c", B)


def test_a_default_prompt_and_lower_case_are_applied(tmp_path):
    prompts = {"prompts": {"q": "query: "}, "default_prompt_name": "q"}
    files = {"config_sentence_transformers.json": prompts}
    files["sentence_bert_config.json"] = {"do_lower_case": True}
    assert_embeds(write_toy(tmp_path, files), "A", TABLE[4] + A)


DENSE = {"modules.json": [{"type": f"models.{n}"} for n in ("Transformer", "Pooling", "Dense")]}


@pytest.mark.parametrize(
    ("outputs", "files"),
    [
        (("pooled",), {}),
        (("states", "sentence_embedding"), {}),
        (("states", "sentence_embedding"), DENSE | {POOLING: {"pooling_mode": "mean"}}),
    ],
)
def test_a_network_may_pool_by_itself(tmp_path, outputs, files):
    assert_embeds(write_toy(tmp_path, files, outputs=outputs), "a b c", ABC.min(axis=0))


@pytest.mark.parametrize(
    ("toy", "cause"),
    [
        ({"files": DENSE}, "lacks its layer Dense"),
        ({"files": {POOLING: {"pooling_mode": ["cls", "max"]}}}, "its pooling 'cls and max'"),
        ({"files": {POOLING: {"pooling_mode_weightedmean_tokens": True}}}, "'weightedmean'"),
        ({"inputs": ("input_ids", "position_ids")}, "position_ids.* missing"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, toy, cause):
    with pytest.raises(ValueError, match=cause):
        rrl.TextEncoder(write_toy(tmp_path, **toy)).fit()


@pytest.mark.parametrize("weights", ["model.onnx_data", "table.bin"])
def test_weights_in_a_file_of_their_own_are_checked(tmp_path, weights):
    fitted = rrl.TextEncoder(write_toy(tmp_path / "one", weights=weights)).fit()
    other = write_toy(tmp_path / "other", weights=weights)
    (other / "onnx" / weights).write_bytes(TABLE[::-1].tobytes())
    with pytest.raises(ValueError, match="not the one"):
        fitted.set_params(model=other).transform(["a"])


def test_a_null_in_a_dictionary_is_no_text(tmp_path):
    encoder = rrl.TextEncoder(write_toy(tmp_path))
    texts = pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()])
    for X in (texts, pa.table({"text": texts}), pl.from_arrow(texts)):
        assert_allclose(encoder.transform(X), encoder.transform(["a", "", "b"]))


def test_no_bar_is_written_into_a_log(tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "tqdm", bar := Mock(wraps=_text.tqdm))
    rrl.TextEncoder(write_toy(tmp_path)).transform(["a"])
    assert bar.call_args.kwargs["disable"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A model on a hub, which fills a cache as the real one does, and can go offline."""
    library = pytest.importorskip("huggingface_hub", reason="It needs the extra rrl[text].")
    remote = tmp_path / "remote"
    write_toy(remote, {POOLING: {"pooling_mode": "cls"}}, weights="model.onnx_data")
    cache = tmp_path / "cache" / "models--some--encoder"
    commit = "c" * 40
    hub = Mock(online=True, is_mirror=False, remote=remote, snapshot=cache / "snapshots" / commit)

    def download(model, name, revision):
        if not (path := hub.snapshot / name).exists():
            if not hub.online:
                raise library.errors.LocalEntryNotFoundError(name)
            if hub.is_mirror and not (remote / name).exists():
                cause = library.errors.HfHubHTTPError(
                    "", response=Mock(headers={}, status_code=404)
                )
                raise library.errors.LocalEntryNotFoundError(name) from cause
            if not (remote / name).exists():
                (mark := cache / ".no_exist" / commit / name).parent.mkdir(
                    parents=True, exist_ok=True
                )
                mark.touch()
                raise library.errors.RemoteEntryNotFoundError(name, response=Mock(headers={}))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(shutil.copy(remote / name, cache / name.replace("/", "-")))
        return str(path)

    monkeypatch.setattr(library, "hf_hub_download", download)
    monkeypatch.setattr(library.constants, "HF_HUB_CACHE", str(cache.parent))
    return hub


def test_a_mirror_may_say_that_a_file_is_absent(hub):
    hub.is_mirror = True
    assert_embeds("some/encoder", "a b", A)


def test_offline_a_whole_cache_serves_and_a_partial_one_is_an_error(hub):
    assert_embeds("some/encoder", "a b", A)
    hub.online = False
    assert_embeds("some/encoder", "a b", A)
    (hub.snapshot / POOLING).unlink()
    with pytest.raises(OSError, match="could not be downloaded") as error:
        rrl.TextEncoder("some/encoder").fit()
    advised = shlex.split(
        re.search("hf download some/encoder (.*) --revision", str(error.value))[1]
    )
    for path in filter(lambda path: path.is_file(), hub.remote.rglob("*")):
        assert any(fnmatch(path.relative_to(hub.remote).as_posix(), name) for name in advised)


@pytest.mark.parametrize("X", ["one text", [["a", "b"]], np.zeros((2, 1, 1))])
def test_what_is_no_column_of_texts_is_refused(X):
    with pytest.raises(ValueError, match="one column of texts"):
        rrl.TextEncoder().transform(X)


def test_without_a_network_the_error_says_how_to_get_the_model(offline):
    offline()
    with pytest.raises(OSError, match=f"hf download Xenova/.* --revision {_text.DEFAULT_REVISION}"):
        rrl.TextEncoder().fit()


def test_without_the_extra_the_chapter_is_skipped_unless_it_is_required(monkeypatch, request):
    why_no_encoder.cache_clear()
    request.addfinalizer(why_no_encoder.cache_clear)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setenv("RRL_REQUIRE_ENCODER", "1")
    with pytest.raises(ImportError, match=r"rrl\[text\]"):
        why_no_encoder()
    monkeypatch.delenv("RRL_REQUIRE_ENCODER")
    source = ["the chapter"]
    skip_chapter(Mock(), "chapters/real_encoder", source)
    assert "was skipped" in source[0] and "rrl[text]" in source[0]
