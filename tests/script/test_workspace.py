"""What a trial sees of the project, and where its writes go."""

import os
import re
import textwrap
from pathlib import Path

import pytest

from tests.script.projects import files_in, sweep
from tune.packaging.project import pin
from tune.script import workspace

pytestmark = pytest.mark.slow

LARGE = "x" * 2**21


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "home/project"
    files = {"small.txt": "mine", "large.pt": LARGE, "old/large.pt": LARGE, "../beside/rows.csv": "1,2"}
    files |= {f"data/{n % 3}/{n}.txt": "row" for n in range(1001)} | {
        ".env": "KEY=1",
        "../../disk/a.txt": "far",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "scratch").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(root)
    return root


def users_files(root):
    files = files_in(root.parents[1]).items()
    return {
        name: text for name, text in files if not name.endswith((".py", ".yaml")) and "sweeps" not in name
    }


def test_only_code_and_small_files_are_copied(project, tmp_path):
    pinned = pin(project, tmp_path / "tree")
    top = pinned.tree / project.relative_to(pinned.base)
    assert {path.name for path in top.iterdir() if path.is_symlink()} == {
        "large.pt",
        "data",
        ".env",
        "scratch",
    }
    assert not (top / "old").is_symlink() and (top / "old/large.pt").is_symlink()
    assert sum(path.lstat().st_size for path in top.rglob("*") if not path.is_dir()) < 10**4


def test_each_trial_reads_the_project_and_keeps_what_it_writes_to_itself(project, either_way):
    code = """
        assert sum(len(names) for _, _, names in os.walk("data")) == 1001
        names = "small.txt", "large.pt", "../beside/rows.csv", "scratch/a.txt"
        seen = [Path(name).read_text()[:4] for name in names]
        assert seen == ["mine", "xxxx", "1,2", "far"] and not os.path.exists("checkpoints"), seen
        assert not [*Path().glob("sweeps/*/*")]
        (Path(__file__).resolve().parent / "checkpoints").mkdir()
        Path("checkpoints/best.pt").write_text(str(x))
        open("small.txt", "a").write("!")
        print("score=1")
        """
    before, result = users_files(project), sweep(code)
    for trial in result.trials:
        assert files_in(trial.folder / "files") == {
            "checkpoints/best.pt": str(trial.params["x"]),
            "small.txt": "mine!",
        }
    assert users_files(project) == before and not [
        *result.folder.glob(".project"),
        *result.folder.rglob(".work"),
    ]


@pytest.mark.parametrize(
    ("write", "name", "content"),
    [
        ("open('large.pt', 'w').write('new')", "large.pt", "new"),
        ("open('old/large.pt', 'a').write('new')", "old/large.pt", LARGE + "new"),
        ("open('data/1/1.txt', 'r+').write('n')", "data/1/1.txt", "now"),
        (
            "open('data/cache', 'x').write('new'); assert len([*Path('data').rglob('*.txt')]) == 1001",
            "data/cache",
            "new",
        ),
        ("open('tmp', 'w').write('new'); os.replace('tmp', 'data/0/0.txt')", "data/0/0.txt", "new"),
        (
            "os.remove('data/0/0.txt'); os.makedirs('data/a/b'); open('data/a/b/c', 'w').write('new')",
            "data/a/b/c",
            "new",
        ),
        ("import shutil; shutil.rmtree('old'); open('old', 'w').write('new')", "old", "new"),
        ("os.system('echo new > scratch/a.txt')", "scratch/a.txt", "new\n"),
        ("open('../beside/rows.csv', 'w').write('new')", "_parent/beside/rows.csv", "new"),
        ("os.mkdir('t'); open('t/m', 'w').write('new'); os.rename('t', 'final')", "final/m", "new"),
        (
            "os.symlink('large.pt', 'last'); open('last', 'w').write('new'); os.remove('last')",
            "large.pt",
            "new",
        ),
        ("os.chdir('data'); os.mkdir('run'); open('run/m', 'w').write('new')", "data/run/m", "new"),
        (
            "os.chdir('../' + 'edisebx'[-2::-1]); open('rows.csv', 'w').write('new')",
            "_parent/beside/rows.csv",
            "new",
        ),
        ("assert not os.access('small.txt', os.X_OK); os.chmod('small.txt', 0o700)", "small.txt", "mine"),
        (
            "import shutil; shutil.rmtree('../beside'); os.mkdir('../beside'); open('../beside/a', 'w')",
            "_parent/beside/a",
            "",
        ),
        ("os.truncate('large.pt', 1)", "large.pt", "x"),
    ],
    ids=range(16),
)
def test_a_write_through_a_link_becomes_the_trials_own(project, watched, write, name, content):
    before, result = users_files(project), sweep(f"{write}\nprint('score=1')")
    assert [files_in(trial.folder / "files") == {name: content} for trial in result.trials] == [True, True]
    assert users_files(project) == before


@pytest.mark.parametrize(
    "write",
    [
        "(Path('data').resolve() / '0/0.txt').write_text('')",
        "os.remove(os.path.realpath('data/0/0.txt'))",
        "open('large.pt', 'r+')",
    ],
)
def test_a_write_that_cannot_is_refused_and_ends_the_sweep(project, watched, monkeypatch, write):
    monkeypatch.setattr(workspace, "_LARGEST_COPY", 100)
    before, result = users_files(project), sweep(f"{write}\nprint('score=1')")
    (trial,) = result.trials
    assert result.status == "failed" and users_files(project) == before
    assert f"writes to {'large.pt' if 'large' in write else 'data/0/0.txt'}, which" in trial.error


def test_a_link_beside_the_project_is_guarded_once_it_is_resolved(project, watched):
    before = users_files(project)
    (trial,) = sweep("(Path('../' + 'edisebx'[-2::-1]).resolve() / 'rows.csv').write_text('')").trials
    assert "writes to ../beside/rows.csv" in trial.error and users_files(project) == before


def test_a_file_that_is_open_stays_one_file(here, watched):
    code = """
        import sqlite3
        first = sqlite3.connect("results.db", isolation_level=None)
        first.execute("create table scores (x)")
        for epoch in 1, 2, 3:
            first.execute("insert into scores values (1)")
            print("score =", len(sqlite3.connect("results.db").execute("select * from scores").fetchall()))
            Path("model").write_text("")
        """
    assert sweep(code, trials=1).best.curves["score"] == {1: 1, 2: 2, 3: 3}


def test_code_beside_the_project_is_that_of_the_launch(project):
    (project / "../beside/helper.py").write_text("SCORE = 1")
    edit = f"Path({str(project.parent / 'beside/helper.py')!r}).write_text('SCORE = 22')"
    result = sweep(f"sys.path.append('../beside')\nimport helper\n{edit}\nprint('score =', helper.SCORE)")
    assert [trial.score for trial in result.trials] == [1, 1]


def test_unwatched_a_write_to_linked_data_is_noticed_at_once(project, monkeypatch, capsys):
    monkeypatch.setenv("TUNE_WATCH", "0")
    (trial,) = sweep("open('data/1/cache', 'w'); time.sleep(600)").trials
    assert "writes to data/1/cache" in trial.error and "only be noticed" in capsys.readouterr().err


def test_an_absolute_path_that_the_command_is_given_is_written_in_place(project, watched):
    code = "open(args['to'] + '/cache', 'a').write('.'); open(args['to'] + '/lock', 'w'); print('score=1')"
    assert sweep(code, command=f"python fit.py --to={project}/data ${{args}}").status == "completed"
    assert (project / "data/cache").read_text() == ".."


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize(
    "save",
    [
        "to.unlink(missing_ok=True); to.write_text(str(x))",
        "to.write_text(str(x))",
        "Path('new').write_text(str(x)); os.rename('new', to)",
    ],
)
def test_no_trial_overwrites_anothers_file_unless_that_is_shared(project, tmp_path, watched, is_given, save):
    model = tmp_path / "disk/model" if is_given else project / "model"
    code = f"to = Path({str(model)!r})\nfor _ in range(2): {save}\nprint('score =', to.read_text())"
    command = f"python fit.py --to={model.parent} ${{args}}"
    result = sweep(code, command=command, trials=3)
    first, second = result.trials
    assert (result.status, float(model.read_text())) == ("failed", first.params["x"])
    assert "Another trial has written model" in second.error
    named = re.search(r"shared: \[(.*)\]", second.error)[1]
    assert sweep(shared=[named]).status == "completed"


def test_shared_paths_are_used_in_place_and_need_not_exist(project, either_way):
    code = """
        os.makedirs("downloads/raw", exist_ok=True)
        for name in "downloads/raw/count", "data/0/count", "new/calls.txt":
            open(name, "a").write(".")
        print("score =", os.path.getsize("downloads/raw/count"))
        """
    result = sweep(code, shared=["downloads", "data/0", "new/calls.txt"])
    assert [trial.score for trial in result.trials] == [1, 2] and not files_in(result.best.folder / "files")
    assert (project / "data/0/count").read_text() == (project / "new/calls.txt").read_text() == ".."


def test_a_shared_file_may_be_made_under_another_name(project, watched):
    code = "if not os.path.exists('cache'): Path('new').write_text(str(x)); os.replace('new', 'cache')\n"
    result = sweep(code + "print('score =', open('cache').read())", shared=["cache"])
    assert {trial.score for trial in result.trials} == {float((project / "cache").read_text())}


def test_shared_is_suggested_for_a_large_file_that_each_trial_writes_alike(here, watched, capsys):
    code = """
        os.makedirs("downloads/raw")
        Path("downloads/raw/train.bin").write_bytes(bytes(6 * 2**20))
        Path("model.bin").write_bytes(os.urandom(6 * 2**20))
        print("score=1")
        """
    sweep(code, trials=3)
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith(
        "the same 6 MB to downloads/raw. To have it written once, write shared: [downloads/raw]"
    )


def test_a_package_on_the_import_path_is_that_of_the_launch(here, monkeypatch):
    (here / "src/mine").mkdir(parents=True)
    (here / "src/mine/__init__.py").write_text("SCORE = 1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(here / "src"), os.environ.get("PYTHONPATH", "")]))
    edit = f"open({str(here / 'src/mine/__init__.py')!r}, 'r+').write('SCORE = 22')"
    result = sweep(textwrap.dedent(f"import mine\n{edit}\nprint('score =', mine.SCORE)"))
    assert [trial.score for trial in result.trials] == [1, 1] and Path("src/mine/__init__.py").read_text()[
        -2:
    ] == "22"
