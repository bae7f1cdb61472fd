"""The cluster guide, from `ray up` to `ray down`, on test hosts that share no disk.

The tests are the steps of one story, and run in order on one cluster.
"""

import itertools
import json
import re
import shlex
import signal

import pytest
import torch

import tune
from tests.hosts import CHECKOUT
from tests.lab import GPUS, HEAD, lab_in
from tests.script.recipe_checks import RECIPES, check_sweep, write_recipe
from tests.sweeps import journal, newest, summary, wait_for, write_project, write_wheel
from trainables.digits import network, splits

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

GUIDE = "".join((CHECKOUT / f"docs/{page}.md").read_text() for page in ("cloud", "cluster"))
# Added to the laptop's digits.py. A trial stands still in its second epoch, and trial 20 in its first.
BRAKES = """
import pathlib, time
unbraked = score

def score(model, split, trial):
    print("edited since ray up", flush=True)
    epoch = trial.state["epoch"] = trial.state.get("epoch", 0) + 1
    for brake, applies in {"early": epoch == 2, "late": trial.number == 20}.items():
        if applies and pathlib.Path("/tmp", brake).exists():
            print("held", brake, flush=True)
            while pathlib.Path("/tmp", brake).exists():
                time.sleep(0.1)
    unbraked(model, split, trial)
"""


def from_guide(command):
    assert re.search(rf"^{re.escape(command)}( +#.*)?$", GUIDE, re.MULTILINE)
    return f"cd clone; exec {command}"


def printed(label, output):
    return "cd clone; exec " + re.findall(rf"^{label} +(python .*)$", output, re.MULTILINE)[-1]


def log_of(project, number):
    log = newest(project) / f"trials/{number:04d}/log.txt"
    return log.read_text() if log.exists() else ""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_in(tmp_path_factory.mktemp("lab")) as lab:
        lab.laptop.run(from_guide("ray up cluster.yaml") + " --yes")
        yield lab


def test_the_dashboard_and_mlflow_listen_on_loopback_and_ray_wants_its_token(lab):
    listening = lab.head.run("ss -Hltn")
    assert re.findall(r"(\S+):(?:8265|5000) ", listening) == ["127.0.0.1", "127.0.0.1"]
    ask = "import requests; print(requests.get('http://127.0.0.1:8265/api/jobs/').status_code)"
    assert lab.head.run(shlex.join(["python", "-c", ask])).strip() == "401"
    listing = "cd clone; python -m tune.remote cluster=cluster.yaml"
    assert "Copy ~/.ray/auth_token" in lab.laptop.run(listing, code=1, RAY_AUTH_TOKEN="another")
    assert list(lab.head.home.glob(".warmsweep/venv/lib/*/site-packages/warmsweep-*.dist-info"))


def test_on_the_head_one_trial_spans_both_hosts_with_the_code_as_it_was_at_the_start(lab):
    project = lab.head.home / "my project"
    code = """
        import json, socket, ray.train.torch

        def train(params, trial):
            model = trial.prepare(nn.Linear(1, 1))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            trial.keep(model=model, optimizer=optimizer)
            host = socket.gethostname()
            while host == "head" and not Path("/tmp/go").exists():
                time.sleep(0.1)
            import extra, late
            for epoch in trial.epochs():
                model(torch.tensor([[1.0 + trial.rank]])).square().sum().backward()
                optimizer.step()
                trial.report({"score": epoch + params["x"]})
            seen = [late.WORD, extra.WORD, os.environ["FLAVOUR"], Path("small.csv").read_text()]
            seen += [sum(device.type == "cuda" for device in ray.train.torch.get_devices())]
            seen += [trial.unwrap(model).weight.item(), Path("private.txt").exists()]
            (trial.folder / f"{host}.json").write_text(json.dumps(seen))
        """
    runtime = {"pip": ["extra==1.0"], "env": {"FLAVOUR": "mint"}}
    write_project(project, code, trials=1, resources={"workers": 2, "gpus": GPUS}, runtime=runtime)
    files = {"late.py": "WORD = 'old'", "small.csv": "1,2", "private.txt": "", ".gitignore": "private.txt"}
    for name, text in files.items():
        (project / name).write_text(text)
    for host in (lab.head, lab.worker):
        write_wheel(host.disk / "wheels", "extra", "WORD = 'installed'")
        (host.home / ".config/pip").mkdir(parents=True)
        (host.home / ".config/pip/pip.conf").write_text(
            "[install]\nno-index = true\nfind-links = /tmp/wheels\n"
        )

    command = "cd 'my project' && python -m tune.sweep space=space.yaml"
    sweep = lab.laptop.start("cd clone; " + shlex.join(["ray", "exec", "cluster.yaml", command]))
    sweep.wait_until(lambda: "Sending 4 files" in sweep.output)
    (project / "late.py").write_text("WORD = 'edited since'")
    sweep.wait_until(lambda: journal(project, "started"))
    assert "nothing has changed" in lab.laptop.run("cd clone; ray up --yes cluster.yaml")
    (lab.head.disk / "go").touch()

    assert f"Running on the Ray cluster at {HEAD}:6379" in sweep.finish()
    best = tune.load(newest(project)).best
    weight = torch.load(best.checkpoint)["model"]["weight"].item()
    for host in ("head", "worker"):
        seen = json.loads((best.folder / f"files/{host}.json").read_text())
        assert seen == ["old", "installed", "mint", "1,2", GPUS, weight, host == "head"]
    assert len(journal(project, "started")) == 1


def test_a_sharded_trial_is_promoted_across_hosts_with_no_shared_disk(lab):
    project = lab.head.home / "sharded"
    code = """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        def train(params, trial):
            model = nn.Linear(3, 5)
            model.table = nn.Parameter(torch.arange(2.0**22), requires_grad=False)
            nn.init.zeros_(model.bias)
            fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
            optimizer = torch.optim.SGD([model.bias], lr=1, momentum=0.5)
            trial.keep(model=model, optimizer=optimizer)
            for epoch in trial.epochs():
                optimizer.zero_grad()
                (model(torch.zeros(3)) @ -torch.arange(5.0)).backward()
                optimizer.step()
                trial.report({"score": epoch - trial.number})
        """
    write_project(
        project, code, trials=2, asha={"factor": 2, "grace": 2}, resources={"workers": 2, "gpus": 0}
    )
    command = "cd sharded && python -m tune.sweep space=space.yaml"
    lab.laptop.run("cd clone; " + shlex.join(["ray", "exec", "cluster.yaml", command]))

    assert "from epoch 3" in log_of(project, 0) and [
        event["passed"] for event in journal(project, "checked")
    ] == [True]
    model = tune.read_checkpoint(tune.load(newest(project)).best.checkpoint)["model"]
    assert torch.equal(model["bias"], (1 + 1.5 + 1.75) * torch.arange(5.0))
    assert (
        torch.equal(model["table"], torch.arange(2.0**22)) and len([*newest(project).glob("frozen/*")]) == 1
    )


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_for_a_script_on_both_hosts(lab, tmp_path, name):
    write_recipe(name, project := lab.head.home / name)
    lab.head.run(f"cd {name} && RAY_ADDRESS=auto ~/.warmsweep/venv/bin/python -m tune.sweep space=space.yaml")
    hosts = {host for number in range(3) for host in re.findall(r"running on (\w+)", log_of(project, number))}
    assert hosts == {"head", "worker"}
    check_sweep(name, newest(project), tmp_path)


def test_from_the_laptop_a_sweep_outlives_the_connection_and_a_host(lab):
    clone, project = lab.laptop.home / "clone", lab.head.home / "warmsweep-results/projects/clone"
    with (clone / "trainables/digits.py").open("a") as digits:
        digits.write(BRAKES)
    for host, brake in itertools.product((lab.head, lab.worker), ("early", "late")):
        (host.disk / brake).touch()
    first = lab.laptop.start(from_guide("python -m tune.sweep space=lr.yaml cluster=cluster.yaml"))
    first.wait_until(lambda: "Running on" in first.output)
    assert first.output.startswith(f"Submitting to cluster.yaml, whose head is tester@{HEAD}.")
    assert "(2 nodes, 2 CPUs, " in first.output and "2 trials at a time" in first.output
    first.send(signal.SIGKILL)
    attached = lab.laptop.start(printed("Attach", first.output))

    def held_on(host):
        return [n for n in range(20) if re.search(f"(?s)running on {host}.*held early", log_of(project, n))]

    (lost,) = attached.wait_until(lambda: held_on("head") and held_on("worker"))
    lab.worker.crash()
    attached.wait_until(lambda: f"trial {lost} interrupted: a worker died" in attached.output)
    for host in (lab.head, lab.worker):
        (host.disk / "early").unlink()
    lab.worker.serve_ssh(lab.key)
    attached.wait_until(lambda: "held late" in log_of(project, 20))
    since_the_crash = log_of(project, lost).partition("held early")[2]
    assert re.findall(r"from epoch (\d+)", since_the_crash)[0] == "2"

    steered = lab.laptop.run(printed("Steer", first.output) + " 'add={width: 33}'")
    assert "The sweep has recorded that." in steered and journal(project, "steered")

    stopped = lab.laptop.run(printed("Stop", first.output))
    attached.finish(143)
    assert summary(project)["status"] == "interrupted" and "SIGTERM received" not in stopped
    for host in (lab.head, lab.worker):
        (host.disk / "late").unlink()
    ending = lab.laptop.run(printed("Resume", stopped))

    result = summary(project)
    assert {trial["status"] for trial in result["trials"]} <= {"completed", "stopped", "diverged"}
    assert len([trial for trial in journal(project, "proposed") if trial["origin"] == "added"]) == 1
    assert f"Best of 25: trial {result['best']['number']}" in ending and result["best"]["score"] > 0.95
    assert all("edited since ray up" in log_of(project, number) for number in range(24))

    assert printed("Browse", ending)
    browsing = lab.laptop.start(from_guide("python -m tune.remote cluster=cluster.yaml browse=last"))
    (url,) = browsing.wait_until(lambda: re.findall(r"(http://\S+token=\w+)\n", browsing.output))
    run = result["mlflow_run_id"]
    fetch = f"""if True:
        import requests
        browser, report = requests.Session(), "{url.partition("?")[0]}"
        assert requests.get(report).status_code == 403 and "wins, with" in browser.get("{url}").text
        mlflow = browser.get(report + "mlflow").url.partition("#")[0]
        stored = browser.get(mlflow + "get-artifact", params={{"run_id": "{run}", "path": "best.pt"}})
        open("best.pt", "wb").write(stored.content)"""
    lab.laptop.run(shlex.join(["python", "-c", fetch]))
    browsing.send(signal.SIGTERM)
    model = network(result["best"]["params"]["width"]).eval()
    model.load_state_dict(torch.load(lab.laptop.home / "best.pt", weights_only=True)["model"])
    pixels, labels = splits()["val"][:]
    assert (model(pixels).argmax(1) == labels).double().mean().item() == pytest.approx(
        result["best"]["score"]
    )

    lab.laptop.run(printed("Fetch", ending))
    assert tune.load(newest(clone)).best.checkpoint.read_bytes() == (lab.laptop.home / "best.pt").read_bytes()


def test_ray_down_leaves_nothing_running_and_deletes_no_result(lab):
    def left_on(host):
        return [line for line in host.processes().values() if not line.startswith("sshd")]

    # The worker, which has crashed, comes back by itself.
    wait_for(lambda: any("raylet/raylet" in line for line in left_on(lab.worker)), timeout=600)
    results = {path for path in lab.head.home.glob("warmsweep-results/**/*") if path.suffix in (".pt", ".db")}

    lab.laptop.run(from_guide("ray down cluster.yaml") + " --yes")

    wait_for(lambda: not left_on(lab.head) and not left_on(lab.worker))
    assert results and all(path.exists() for path in results)
    refusal = lab.laptop.run("cd clone; python -m tune.sweep space=lr.yaml cluster=cluster.yaml", code=1)
    assert "Start it with: ray up cluster.yaml" in refusal and "Traceback" not in refusal
    assert "Best of 25" in lab.laptop.run("cd clone; python -m tune.remote cluster=cluster.yaml fetch=last")
