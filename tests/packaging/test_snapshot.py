"""Which files are sent to a node, and how the node unpacks them."""

import shutil
import sys

import pytest

from tune import InputError
from tune.packaging import selection
from tune.packaging.snapshot import Snapshot


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "repository" / "project"


def write(root, files):
    """A number stands for that many bytes."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("w") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)


def test_gitignore_is_honoured_above_inside_and_below_the_project(project):
    write(project.parent, {".git/HEAD": "", ".gitignore": "*.log\n/top.txt\nscratch/"})
    write(project, {".gitignore": "/local.py\n!wanted.log", "pkg/.gitignore": "*.txt"})
    sent = ["train.py", "top.txt", "wanted.log", "pkg/local.py", "scratch"]
    write(project, dict.fromkeys([*sent, "a.log", "local.py", "pkg/a.txt", "pkg/scratch/a.py"], ""))
    assert set(Snapshot.of(project).files) == set(sent)


def test_a_project_in_an_ignored_folder_is_still_sent(project):
    write(project.parent, {".git/HEAD": "", ".gitignore": "*"})
    write(project, {"train.py": ""})
    assert Snapshot.of(project).files == ("train.py",)


def test_data_results_environments_and_keys_stay_without_a_gitignore(project):
    write(project, {"train.py": "", "labels.csv": "a,b", "small/a.csv": 1000, "sets/prepare.py": ""})
    write(project, {"weights.pt": 11_000_000, "data/train/a.bin": 6_000_000, "data/val/a.bin": 6_000_000})
    write(project, {f"sets/images/{number}.png": 1 for number in range(1001)})
    others = ["out/lr/1/journal.jsonl", "out/lr/1/trials/0/best.pt", "env/pyvenv.cfg", "env/lib/a.py"]
    others += ["mlflow.db", "mlruns/1/a", ".env", "ray_bootstrap_key.pem", "warmsweep-results/a.py"]
    write(project, dict.fromkeys(others, ""))
    (project / "loop").symlink_to(project)
    code = Snapshot.of(project)
    assert set(code.files) == {"train.py", "labels.csv", "small/a.csv", "sets/prepare.py"}
    assert code.describe().endswith("Left out as data: data/, sets/images/, weights.pt")


def test_too_much_is_an_error(project, monkeypatch):
    monkeypatch.setattr(selection, "MOST_BYTES", 2_000_000)
    write(project, {f"{number}/a.bin": 900_000 for number in range(3)})
    with pytest.raises(InputError, match="more than 2 MB to send"):
        Snapshot.of(project)


def test_a_copy_has_the_code_as_it_was_and_links_to_the_data(project, monkeypatch):
    write(project, {"src/a.py": "old", "run.sh": "", "data/big": 11_000_000})
    (project / "run.sh").chmod(0o755)
    code = Snapshot.of(project)
    write(project, {"src/a.py": "new"})
    copy = code.unpack()
    assert (copy / "src/a.py").read_text() == "old" and (copy / "run.sh").stat().st_mode & 0o111
    assert (copy / "data").readlink() == project / "data"
    assert code.locate(f"{project}/src/a.py:fit", copy) == f"{copy}/src/a.py:fit"
    assert code.locate(f"{project}/data/a.py", copy) is None
    assert Snapshot.of(project).unpack() != copy == code.unpack()
    monkeypatch.setattr(sys, "path", ["/elsewhere", str(project / "src")])
    code.import_from(copy)
    assert sys.path[:3] == [str(copy), str(copy / "src"), "/elsewhere"]


def test_another_folder_of_the_same_name_is_not_the_project(project):
    write(project, {"a.py": ""})
    code = Snapshot.of(project)
    assert code.root_is_visible()
    moved = project.rename(project.with_name("moved"))
    assert not code.root_is_visible()
    shutil.copytree(moved, project)
    assert not code.root_is_visible()
