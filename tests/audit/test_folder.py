"""The one writer of folders: what it replaces, what it keeps, and what it refuses."""

import copy
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from audits import planted

import rrl
from rrl_audit.report.folder import file_names, swap_in

FILES = file_names("audit")


@pytest.fixture
def result():
    result = copy.copy(planted()[2])
    result.results = copy.deepcopy(result.results)
    return result


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def numbers(folder):
    """Which run each file that is there belongs to."""
    return [(folder / name).read_text()[0] for name in FILES if (folder / name).exists()]


def run(folder, number):
    with TemporaryDirectory(dir=folder) as scratch:
        for name in FILES:
            Path(scratch, name).write_text(f"{number} {name}")
        return swap_in(Path(scratch), FILES)


def test_a_run_replaces_the_files_of_the_last(tmp_path):
    assert run(tmp_path, 0) == run(tmp_path, 1) == []
    assert set(contents(tmp_path)) == set(FILES) and numbers(tmp_path) == ["1"] * 4


@pytest.mark.parametrize("name", ["rows.csv", "report.html", "results.json"])
def test_an_edited_file_is_kept_every_time(tmp_path, name):
    result = rrl.score(planted()[2], planted()[1][:9], out=tmp_path)
    path = tmp_path / name
    for number, edit in enumerate([lambda old: old + b"my note\n", lambda old: b"a;b\n1;2\n"], 1):
        path.write_bytes(edited := edit(path.read_bytes()))
        result.save(tmp_path)
        kept = path.with_stem(f"{path.stem}.kept-{number}")
        assert kept.read_bytes() == edited != path.read_bytes() and kept.name in str(result)


def test_files_without_checksums_are_kept_and_the_run_goes_on(result, tmp_path):
    result.save(tmp_path)
    page = tmp_path / "report.html"
    page.write_bytes(page.read_bytes().partition(b"<!-- sha256")[0])
    before = contents(tmp_path)
    result.save(tmp_path)
    assert set(before.values()) < set(contents(tmp_path).values())


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("content", [b"", b"[1]", b'{"versions": 3}', b"my,own\n1,2\n"])
def test_a_folder_that_no_run_wrote_is_refused(result, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} is not as rrl wrote it"):
        result.save(tmp_path)
    assert contents(tmp_path) == {name: content}


def test_neither_a_taught_model_nor_an_audit_is_replaced_by_mistake(result, tmp_path):
    new = planted()[1]
    result.save(tmp_path)
    with pytest.raises(ValueError, match="belongs to rrl audit"):
        rrl.score(tmp_path / "model.rrl", new, out=tmp_path)
    rrl.save(copy.deepcopy(result.model).learn_shift(new), tmp_path / "model.rrl")
    with pytest.raises(ValueError, match="model.rrl is not as rrl wrote it"):
        result.save(tmp_path)


@pytest.mark.parametrize("step", range(8))
@pytest.mark.parametrize("fault", ["error", "hang-up"])
def test_a_fault_between_renames_leaves_one_whole_run(tmp_path, monkeypatch, step, fault):
    run(tmp_path, 0)
    replace, calls = Path.replace, iter(range(99))
    number = getattr(signal, "SIGHUP", signal.SIGTERM)

    def faulty(*args):
        assert len(set(numbers(tmp_path))) <= 1
        if next(calls) == step:
            if fault == "error":
                raise PermissionError("in use")
            signal.raise_signal(number)
        return replace(*args)

    monkeypatch.setattr(Path, "replace", faulty)
    handler = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(PermissionError if fault == "error" else KeyboardInterrupt):
            run(tmp_path, 1)
    finally:
        signal.signal(number, handler)
    assert set(contents(tmp_path)) == set(FILES)
    assert numbers(tmp_path) == ["0" if fault == "error" else "1"] * 4


def test_two_writers_leave_one_whole_run(result, tmp_path, monkeypatch):
    replace = Path.replace

    def save(number):
        writer = copy.copy(result)
        writer._write = lambda scratch: [
            (scratch / name).write_text(f"{number} {name}") for name in FILES
        ]
        writer.save(tmp_path)

    monkeypatch.setattr(Path, "replace", lambda *args: time.sleep(0.01) or replace(*args))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save, range(3)))
    assert set(contents(tmp_path)) == set(FILES) and len(set(numbers(tmp_path))) == 1
