"""What the resume check does to files outside its folder: it spares the trial's, and cleans up its own."""

import os
import subprocess
import tempfile
from pathlib import Path
from shutil import rmtree

import pytest

from tune.compat.scratch_writes import sparing_files


@pytest.fixture
def sparing(here):
    for name in "best/model", "best/more/state", "data":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("old")
    Path("best/link").symlink_to(here / "data")
    (here / "check").mkdir()
    Path("best/to a folder").symlink_to(here / "check")
    before = contents()
    yield sparing_files(here / "check")
    assert contents() == before


def contents():
    paths = (path for path in Path().rglob("*") if path.parts[0] != "check")
    return {path: path.is_file() and path.read_text() for path in paths}


def test_a_folder_is_deleted_only_for_the_check_also_by_a_function_imported_earlier(sparing):
    with sparing:
        rmtree("best")
        for name in "best/model", "best/more/state":
            with pytest.raises(FileNotFoundError):
                Path(name).read_text()
        assert Path("data").read_text() == "old"


def test_a_temporary_folder_goes_with_what_another_program_wrote_there(sparing):
    with sparing, tempfile.TemporaryDirectory(dir=".") as folder:
        subprocess.run(["sh", "-c", "mkdir a; echo new > a/b; ln -s ../data c"], cwd=folder, check=True)


def test_a_save_by_way_of_a_temporary_file_leaves_nothing(sparing):
    with sparing:
        descriptor, name = tempfile.mkstemp(dir="best")
        os.write(descriptor, b"new")
        os.close(descriptor)
        Path(name).replace("best/model")
        assert Path("best/model").read_text() == "new"


@pytest.mark.parametrize("mode", ["w", "a", "x"])
def test_a_new_file_and_a_link_to_it_are_really_deleted(sparing, mode):
    with sparing:
        with Path("lock").open(mode) as file:
            file.write("new")
        Path("latest").symlink_to("lock")
        Path("latest").unlink()
        Path("lock").unlink()
