"""`fetch=`, with a shell on this machine in place of the head's."""

import contextlib
import io
import subprocess
import tarfile

import pytest

import tune
from tests.sweeps import newest, simulate
from tune.errors import SweepError
from tune.remote import results
from tune.reporting.view import View


class Shell:
    login = "tester@head"

    def __init__(self, before="", alter=lambda output: output):
        self._before, self._alter = before, alter

    @contextlib.contextmanager
    def running(self, script):
        output = subprocess.run(["sh", "-c", self._before + script], stdout=subprocess.PIPE).stdout
        yield io.BytesIO(self._alter(output))


def without_the_last_file(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        return archive[: opened.getmembers()[-1].offset]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def on_head(here, monkeypatch):
    folder = simulate(here / "head", lambda params, epoch: params["x"]).folder.path
    monkeypatch.setattr(results, "_folder_of", lambda head, job: folder)
    return folder


def test_a_folder_arrives_without_its_scratch_although_it_has_changed_meanwhile(here, on_head):
    expected = contents(on_head)
    for scratch in (on_head / ".check", on_head / "reruns/.check"):
        scratch.mkdir(parents=True)
        (scratch / "reference.pt").touch()
    results.fetch(Shell('tar() { command tar "$@"; return 1; }; '), "last", View())
    assert contents(newest(here)) == expected and tune.load(newest(here)).best


@pytest.mark.parametrize(
    "head",
    [Shell('tar() { command tar --exclude=best.pt "$@"; return 2; }; '), Shell(alter=without_the_last_file)],
    ids=["unreadable files", "a broken connection"],
)
def test_a_part_of_the_folder_does_not_replace_the_earlier_copy(here, on_head, head):
    results.fetch(Shell(), "last", View())
    with pytest.raises(SweepError, match="only a part of it arrived"):
        results.fetch(head, "last", View())
    assert contents(newest(here)) == contents(on_head)
