"""The page on notebooks in a real Jupyter kernel, and functions from cells with no Ray."""

import json
import linecache
import sys
from types import ModuleType

import psutil
import pytest

import tune
from tests import preloaded
from tests.docs.test_pages import blocks
from tests.forks import attempts
from tests.sweeps import Command, journal, newest, simulate, wait_for
from tune.checkpoint.resume.fingerprints import digests_of
from tune.packaging.cells import as_trainable

RAYLETS = """
import os, psutil
found = psutil.process_iter(["name", "ppid"])
print([p.pid for p in found if p.info == {"name": "raylet", "ppid": os.getpid()}])
"""


@pytest.mark.slow
def test_the_page_runs_in_a_kernel(here, monkeypatch, tmp_path_factory):
    from jupyter_client.manager import KernelManager

    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(here / ".jupyter"))
    # Not by ports, which another test could take between their choice and the kernel's start.
    manager = KernelManager(transport="ipc", ip=str(tmp_path_factory.mktemp("kernel") / "ipc"))
    manager.start_kernel(cwd=here)
    (kernel := manager.client()).start_channels()

    def run(cell, on_output=lambda message: None, ends="ok"):
        outputs = []

        def hook(message):
            outputs.append((message["msg_type"], message["content"]))
            on_output(message)

        reply = kernel.execute_interactive(cell, output_hook=hook, timeout=600)["content"]
        assert reply.get("ename", "ok") == ends, (reply, outputs)
        return outputs

    def printed(outputs):
        return "".join(content["text"] for kind, content in outputs if kind == "stream")

    def shown(outputs, wanted):
        return [content for kind, content in outputs if kind == wanted]

    try:
        kernel.wait_for_ready(timeout=300)
        definitions, sweep, resume = blocks("docs/notebooks.md", "python")
        run(f"__import__('runpy').run_path({preloaded.__file__!r})['redirect_popen']()")
        run(definitions)
        outputs = run(sweep)
        (first,), updates = shown(outputs, "display_data"), shown(outputs, "update_display_data")
        assert {one["transient"]["display_id"] for one in updates} == {first["transient"]["display_id"]}
        assert "4/4 trials" in updates[-1]["data"]["text/html"]
        assert "keep that folder" in printed(outputs) and "\x1b" not in printed(outputs)
        assert "Warning" not in printed(outputs) and "[1/4]" not in printed(outputs)
        best = tune.load(newest(here)).best
        (result,) = shown(outputs, "execute_result")
        assert f"</tr><tr><td></td><td>{best.number}</td>" in result["data"]["text/html"].split("</th>")[-1]
        (raylet,) = json.loads(printed(run(RAYLETS)))

        interrupted = []

        def interrupt(message):
            if len(journal(here, "proposed")) > 4 and not interrupted:
                interrupted.append(manager.interrupt_kernel())

        run('tune.run(space, resume="last", trials=10_000)', interrupt, ends="KeyboardInterrupt")
        assert tune.load(newest(here)).status == "interrupted"
        run(definitions)
        trials = len(journal(here, "proposed")) + 1
        assert "Warning" not in printed(run(resume.replace("trials=6", f"trials={trials}")))
        assert json.loads(printed(run(RAYLETS))) == [raylet]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    wait_for(lambda: not psutil.pid_exists(raylet) or psutil.Process(raylet).status() == "zombie")
    result = tune.load(newest(here))
    assert (result.status, len(result.trials), len([*here.glob("sweeps/*/*")])) == ("completed", trials, 1)
    assert all(event["passed"] for event in journal(here, "checked"))
    Command(
        "train", f"sweep={result.folder}", f"trial={result.best.number}", "output=alone", cwd=here
    ).finish()
    assert tune.load(next(here.glob("alone/*/*"))).trials[0].curves == result.best.curves


@pytest.fixture
def cells(monkeypatch, request):
    """Runs cells as IPython does, and returns their variables."""
    main = ModuleType("__main__")

    def run(*sources):
        monkeypatch.setitem(sys.modules, "__main__", main)
        for index, source in enumerate(sources):
            name = f"<cell {index} of {request.node.name}>"
            monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
            exec(compile(source, name, "exec"), vars(main))
        return main

    return run


@pytest.mark.slow
def test_trials_get_the_variables_of_that_moment_and_not_each_others_changes(cells, tmp_path):
    main = cells(
        "import tune, torch\nPASSWORD = 'not needed'\nseen, STEP = [], 1\n"
        "@tune.cache\ndef data():\n    print('loading')\n    return torch.ones(1)",
        "def train(params, trial, first=STEP):\n    for epoch in trial.epochs():\n"
        "        seen.append(epoch)\n"
        "        trial.report({'score': first + STEP * len(seen) + data()})",
        "STEP = 10",
    )
    trainable, folder = as_trainable(main.train, tmp_path, digests_of)
    main.STEP = 1000
    with attempts(trainable, tmp_path) as run:
        assert [run(epochs=2).curve("score") for _ in range(2)] == [[12, 22]] * 2
    assert (
        sum(log.read_text().count("loading") for log in tmp_path.glob("*/log.txt")) == 1 and main.seen == []
    )
    assert not any(b"not needed" in path.read_bytes() for path in folder.glob("*.*"))


@pytest.mark.slow
def test_a_traceback_shows_the_cell(cells, tmp_path):
    main = cells(
        "import torch\nmodel = torch.nn.Linear(1, 1)\n",
        "x = 1\n\nclass Trainer:\n    def __call__(self, params, trial):\n        model.weight.data += 1\n"
        "        raise ValueError(f'{self} has failed')\n",
    )
    with attempts(as_trainable(main.Trainer(), tmp_path, digests_of)[0], tmp_path) as attempt:
        run = attempt()
    assert "in __call__\n    raise ValueError(f'{self} has failed')" in run.exited.traceback


def test_a_changed_variable_is_a_change_of_the_code_and_running_the_cells_again_is_none(cells, tmp_path):
    def stored(noise):
        data = f"import torch\nclass Config: pass\nconfig = Config()\nconfig.x = torch.ones(9) * {noise}"
        main = cells(data, "def train(params, trial):\n    return config.x")
        return (as_trainable(main.train, tmp_path, digests_of)[1] / "cells.py").read_text()

    assert stored(1) == stored(1) != stored(2)


def test_what_cannot_be_sent_is_named(cells, here):
    main = cells(
        "import threading\nlock = threading.Lock()\ndef train(params, trial):\n    [lock for _ in 'a']"
    )
    with pytest.raises(tune.InputError, match="the variable lock cannot be sent to a worker"):
        tune.run(main.train, metric="score", mode="max")
    exec("def typed(params, trial): pass", vars(main))
    with pytest.raises(tune.InputError, match="no source for typed"):
        tune.run("lr.yaml", trainable=main.typed)
    assert not [*here.iterdir()]


def test_a_function_from_a_module_is_only_named(tmp_path):
    from trainables.digits import train

    assert as_trainable(train, tmp_path, digests_of) == ("trainables.digits:train", None)


def test_text_in_a_leaderboard_stays_text(tmp_path):
    record = simulate(tmp_path, lambda params, epoch: 1.0, params={"<i>": {"choice": ["<script>", "&"]}})
    shown = tune.load(record.folder.path)._repr_html_()
    assert "<script>" not in shown and "<i>" not in shown and "&lt;script&gt;" in shown
