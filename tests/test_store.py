import io
import json
import pickle
import re
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rrl
from rrl._store import files
from rrl._store.codec import Decoder, Encoder

GRAPH = rrl.Graph([(0, 1), (1, 2)], n_nodes=3)


def again(value):
    encoder = Encoder()
    text = json.dumps(encoder.encode(value, "value"), allow_nan=False)
    return Decoder(encoder.arrays.__getitem__).decode(json.loads(text))


@pytest.fixture
def path(tmp_path):
    rrl.save(GRAPH, tmp_path / "model.rrl")
    return tmp_path / "model.rrl"


def rewrite(path, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def refused(path, cause):
    return pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{cause}")


ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()


@given(
    st.recursive(
        ATOMS | st.slices(9),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(ATOMS, inner),
        max_leaves=8,
    )
)
def test_plain_data_keeps_its_values_and_types(value):
    assert repr(again(value)) == repr(value)


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_keep_their_values_and_types(array):
    for value in (array, array.T, array[()]):
        np.testing.assert_array_equal(again(value), value, strict=True)
        assert type(again(value)) is type(value)


def test_other_containers():
    assert again([frozenset("ab"), {1}, range(3)]) == [frozenset("ab"), {1}, range(3)]
    objects = np.array([["a", None], [(1, 2), 3.5]], dtype=object)
    assert again(objects).tolist() == objects.tolist()
    assert (again(sparse.csr_array(np.eye(3))).toarray() == np.eye(3)).all()
    table = pd.DataFrame({"a": ["x", None], "b": pd.array([1, None]), 3: [0.5, np.nan]}, [7, 7])
    pd.testing.assert_frame_equal(again(table), table)
    series = table.set_index(["b", 3]).a.astype("category").iloc[:1]
    assert again(series).to_dict() == series.to_dict()


@pytest.mark.parametrize("rng", [np.random.default_rng(0), np.random.RandomState(0)])
def test_a_random_state_goes_on_where_it_was(rng):
    assert again(rrl.NeuralEncoder(random_state=rng)).random_state.random() == rng.random()


def test_column_names_and_pandas_output_are_kept(path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["é", "b", "=1"])
    encoder = rrl.RidgeEncoder(n_components=2).set_output(transform="pandas").fit(X)
    rrl.save(encoder, path)
    pd.testing.assert_frame_equal(rrl.load(path).transform(X), encoder.transform(X))
    with pytest.raises(ValueError, match="feature names"):
        rrl.load(path).transform(X.iloc[:, ::-1])


class Mine(rrl.RidgeEncoder):
    pass


@pytest.mark.parametrize(
    ("fitted", "part"),
    [
        (rrl.PredictionSets(LogisticRegression()), r"PredictionSets.model, .*LogisticRegression"),
        (make_pipeline(rrl.RidgeEncoder()), "Pipeline"),
        (Mine(), "Mine"),
        (rrl.NeuralEncoder(phi=lambda x: x), r"NeuralEncoder.phi, .*function"),
    ],
)
def test_foreign_parts_are_refused_by_name_and_the_old_file_stays(path, fitted, part):
    with pytest.raises(TypeError, match=f"{part}.*Use pickle"):
        rrl.save(fitted, path)
    assert rrl.load(path).n_nodes == 3 and list(path.parent.iterdir()) == [path]


def test_an_interrupted_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        rrl.save(rrl.Graph([], 9), path)
    assert rrl.load(path).n_nodes == 3 and list(path.parent.iterdir()) == [path]


def test_saving_again_gives_the_same_bytes_and_keeps_a_private_file_private(path):
    path.chmod(0o600)
    before = path.read_bytes(), path.stat().st_mode
    rrl.save(rrl.load(path), str(path))
    assert (path.read_bytes(), path.stat().st_mode) == before


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere.model.rrl"):
        rrl.save(GRAPH, tmp_path / "nowhere" / "model.rrl")


def test_a_file_cut_anywhere_is_refused(path):
    data = path.read_bytes()
    for size in range(2, len(data), 7):
        path.write_bytes(data[:size])
        with refused(path, "cut short"):
            rrl.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :])
        try:
            np.testing.assert_equal(vars(rrl.load(path)), vars(GRAPH))
        except ValueError as error:
            assert str(path) in str(error)


def test_other_kinds_of_file_are_refused(path):
    npz = io.BytesIO()
    np.savez(npz, X=np.eye(2))
    for data, cause in [(b"", "empty"), (pickle.dumps(GRAPH), "not a"), (npz.getvalue(), "a zip")]:
        path.write_bytes(data)
        with refused(path, cause):
            rrl.load(path)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"rrl_format": files.FORMAT + 1}, "newer format"),
        ({"layers": []}, "not one that rrl.save wrote"),
        ({"rrl_format": 1}, "damaged"),
        ({"rrl_format": 1, "content": {"array": 99}}, "damaged"),
        ({"rrl_format": 1, "content": {"record": ["pathlib:Path", 0, {}]}}, "does not know"),
        ({"rrl_format": 1, "content": {"function": "builtins:print"}}, "does not know"),
        ({"rrl_format": 1, "content": {"code": []}}, "does not know"),
    ],
)
def test_a_manifest_that_we_did_not_write_is_refused(path, manifest, cause):
    rewrite(path, {"model.json": json.dumps(manifest)})
    with refused(path, cause):
        rrl.load(path)


def test_swapped_or_shortened_arrays_are_refused_though_their_checksums_hold(tmp_path):
    path = tmp_path / "model.rrl"
    rrl.save([np.zeros(9), np.ones(9), np.ones(8)], path)
    sound = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        zeros, ones, short = (archive.read(f"arrays/{number}.npy") for number in range(3))
    for changes in ({"arrays/0.npy": ones, "arrays/1.npy": zeros}, {"arrays/1.npy": short}):
        path.write_bytes(sound)
        rewrite(path, changes)
        with refused(path, "damaged"):
            rrl.load(path)


@pytest.mark.parametrize("number", [1, files.FORMAT])
def test_a_flipped_bit_in_the_header_of_a_large_array_is_refused(path, monkeypatch, number):
    monkeypatch.setattr(files, "FORMAT", number)
    rrl.save(np.arange(5000.0), path)
    path.write_bytes(path.read_bytes().replace(b"(5000,)", b"(4000,)"))
    with refused(path, "damaged"):
        rrl.load(path)


def test_too_little_memory_is_not_called_damage(path, monkeypatch):
    def exhausted(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(np, "frombuffer", exhausted)
    with pytest.raises(MemoryError, match="not enough memory"):
        rrl.load(path)


def test_an_array_of_pickled_objects_or_of_a_false_size_is_refused(path):
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]))
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
    np.lib.format.write_array_header_1_0(huge, header)
    for member in (pickled, huge):
        manifest = json.dumps({"rrl_format": 1, "content": {"array": 0}})
        rewrite(path, {"model.json": manifest, "arrays/0.npy": member.getvalue()})
        with refused(path, "damaged"):
            rrl.load(path)


def test_a_file_that_was_zipped_again_loads_unless_it_expands_too_far(path):
    rewrite(path, {}, zipfile.ZIP_DEFLATED)
    assert rrl.load(path).n_nodes == 3
    rewrite(path, {"arrays/0.npy": bytes(10**6)}, zipfile.ZIP_DEFLATED)
    with refused(path, "too large"):
        rrl.load(path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_JSON_BYTES"])
def test_what_is_too_large_to_load_is_not_saved(path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 50)
    with refused(path, "too large"):
        rrl.load(path)
    with refused(path, "too large"):
        rrl.save(GRAPH, path)


def test_groups_may_be_bands_or_dates(tmp_path):
    days = pd.Series(pd.date_range("2024-01-31 09:30", periods=2, tz="Europe/Paris"))
    local = days.dt.tz_localize(None)
    periods = [*local.dt.to_period("W"), *local.dt.to_period("Q")]
    names = [*pd.cut([1.5, np.inf], [0, 2, np.inf]), *days, *local, *periods, *days.dt.date]
    names += [days[0].to_pydatetime(), Decimal("1.10")]
    rrl.save([names, pd.array(["a", None], "string")], tmp_path / "names.rrl")
    found, array = rrl.load(tmp_path / "names.rrl")
    assert found == names and list(map(type, found)) == list(map(type, names))
    assert array.dtype == "string" and array.isna().tolist() == [False, True]


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    rrl.save([1], "~/one.rrl")
    assert rrl.load("~/one.rrl") == rrl.load(tmp_path / "one.rrl") == [1]
