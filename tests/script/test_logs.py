"""Metrics from where a script puts them, written by the real libraries."""

import re
from pathlib import Path

import pytest
import yaml

from tests.script.projects import sweep, write_script
from tune.check.__main__ import check
from tune.cli.arguments import Args

# Each has what comes before the loop, and how it logs `score` and `other` at `step`.
LOGS = {
    "logs/*/metrics.csv": (
        "os.makedirs('logs/version_0'); f = open('logs/version_0/metrics.csv', 'w', 1, 'utf-8-sig')\n"
        "f.write('step,note,score,other\\r\\n')",
        """f.write(f'{step},,,9\\r\\n{step},"a, b\\nc",{score},{other}\\r\\n')""",
    ),
    "out/history.csv": (
        "os.mkdir('out'); rows = 'step,score,other\\n'",
        "rows += f'{step},{score},{other}\\n'; Path('out/history.csv').write_text(rows)",
    ),
    "log.jsonl": (
        "",
        "print(json.dumps({'step': step, 'score': score, 'other': other}), file=open('log.jsonl', 'a'))",
    ),
    "tensorboard": (
        "from tensorboard.summary import Writer; writer = Writer('runs')",
        "writer.add_scalar('score', score, step); writer.add_scalar('other', other, step); writer.flush()",
    ),
    "wandb": (
        "import wandb; wandb.init(project='p')",
        "wandb.log({'score': score, 'other': other, 'step': step})",
    ),
    "mlflow": (
        "import mlflow; mlflow.set_experiment('mine'); mlflow.start_run()",
        "mlflow.log_metric('score', score, step); mlflow.log_metric('other', other, step)",
    ),
}
SOURCES = [pytest.param(name, marks=[pytest.mark.slow] * ("." not in name)) for name in LOGS]


def script(source, after="pass"):
    loop = "for step, score, other in (10, 1, 4), (20, 3, 5), (30, 2, 6):"
    return f"{LOGS[source][0]}\n{loop}\n    {LOGS[source][1]}\n    {after}\n"


@pytest.mark.parametrize("source", SOURCES)
def test_a_log_is_read_as_it_comes(here, watched, source):
    """The script goes on only once its last row is in the trial's log."""
    (here / "log.jsonl").write_text('{"score": 99, "step": 1}\n')
    log = "Path(sys.argv[1]).with_name('log.txt').read_text()"
    wait = f"while f'epoch {{step // 10}} ' not in {log}: time.sleep(0.02)"
    space = {"read_from": source, "step": {"name": "step", "total": 30}, "constraints": {"other": {"max": 9}}}
    code = script(source, f"Path('model').write_text(str(score))\n    {wait}")
    best = sweep(code, trials=1, command="python fit.py ${trial.folder} ${args}", **space).best
    assert (best.curves["score"], best.curves["other"]) == ({1: 1, 2: 3, 3: 2}, {1: 4, 2: 5, 3: 6})
    assert (best.folder / "best/model").read_text() == "3"


@pytest.mark.parametrize("source", SOURCES)
def test_the_dry_run_finds_the_metric_and_prints_the_lines_to_add(here, either_way, capsys, source):
    write_script(script(source), metric="Score" if "log" in source else "score")
    assert check(Args(["space=space.yaml", "run=true"])) == 1
    added = yaml.safe_load(
        "\n".join(re.findall(r"^ +((?:read_from|metric): .*)", capsys.readouterr().out, re.M))
    )
    assert added.pop("read_from") == source.replace("logs/*", "logs/version_*")
    assert added == ({"metric": "score"} if "log" in source else {})


@pytest.mark.parametrize("kept", ["Path('log.csv').read_text()", "'n,score\\n'"], ids=["all", "latest"])
def test_a_table_that_is_written_anew_gives_each_new_row_once(here, watched, kept):
    (here / "log.csv").write_text("n,score\n1,9\n2,9\n")
    code = f"for n in 1, 2, 3: Path('log.csv').write_text({kept} + f'{{n}},{{n}}\\n')"
    assert sweep(code, trials=1, read_from="log.csv").best.curves["score"] == {1: 1, 2: 2, 3: 3}


def test_rows_of_two_splits_are_asked_about_and_a_pattern_picks_one(here):
    code = """
        with open("log.csv", "w") as file:
            file.write("epoch,score,split\\n1,9,train\\n1,1,val\\n2,8,train\\n2,2,val\\n")
        """
    (trial,) = sweep(code, read_from="log.csv").trials
    _, held_out = (yaml.safe_load(line) for line in re.findall(r"read: .*", trial.error))
    assert sweep(code, read_from="log.csv", **held_out).best.curves["score"] == {1: 1, 2: 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "own_store", ["", "mlflow.set_tracking_uri('sqlite:///mlflow.db')"], ids=["given", "own"]
)
def test_a_scripts_own_mlflow_calls_land_in_its_trials_run(here, store, own_store):
    from mlflow import MlflowClient

    code = f"""
        import mlflow
        {own_store}
        mlflow.set_experiment("mine")
        with mlflow.start_run(tags={{"owner": "me"}}):
            mlflow.log_params({{"x": "spelt otherwise", "depth": 3}})
            for step in 1, 2:
                mlflow.log_metrics({{"loss": 1 / step, "score": 3 - step}}, step)
                Path("model").write_text(str(3 - step))
            mlflow.log_text("hello", "notes/a.txt")
        """
    best, client = sweep(code, trials=1, read_from="mlflow", mlflow={"uri": store}).best, MlflowClient(store)
    run = client.get_run(best.mlflow_run_id)
    assert run.data.params == {"x": str(best.params["x"]), "depth": "3"} and run.data.tags["owner"] == "me"
    assert [point.value for point in client.get_metric_history(run.info.run_id, "loss")] == [1, 0.5]
    texts = [
        Path(client.download_artifacts(run.info.run_id, name)).read_text()
        for name in ("notes/a.txt", "files/model")
    ]
    assert texts == ["hello", "2"] and "model: saved with the scored epoch" in run.data.tags["files"]
    assert client.get_experiment_by_name("mine") is None
