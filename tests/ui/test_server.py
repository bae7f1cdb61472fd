"""`tune.ui`: who gets in, what they can reach, and a report that follows a running sweep."""

import http.client
import os
import re
from urllib.parse import urlsplit

import pytest
import requests
import torch
from mlflow import MlflowClient

from tests.browsing import Tab, ui
from tests.launches import launch
from tests.servers import MlflowServer
from tests.sweeps import Command, newest, wait_for, write_project
from tune.ui.server import link

pytestmark = pytest.mark.slow
HTML = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("ui")
    params = {"x": {"uniform": [0, 1]}, "note": {"choice": [HTML, "plain"], "default": HTML}}
    records = [
        launch(root / "sweeps", lambda p, e, s: p["x"], params=params, name=n)[0] for n in ("a b#", "b")
    ]
    best = records[0].folder.trial(records[0].state.best.number)
    best.files.mkdir()
    (root / "private.txt").write_text("not for the browser")
    (best.files / "page.html").write_text(HTML)
    (best.files / "out.txt").symlink_to(root / "private.txt")
    best.log.write_text(HTML)
    with ui(root) as server:
        server.sweep, server.best = link(records[0].folder.path), records[0].state.best.number
        yield server


def get(server, path, **headers):
    """Sends the path as it is, which requests would not."""
    connection = http.client.HTTPConnection(urlsplit(server.root).netloc)
    connection.request("GET", f"/{path}", headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode(errors="replace")


def test_every_path_needs_the_token(served):
    trial = f"{served.sweep}trial/{served.best}/"
    paths = ["", served.sweep, f"{served.sweep}progress", trial, f"{trial}log", f"{trial}checkpoint"]
    for path in [*paths, "compare", "nothing", "mlflow/", "mlflow/any/api/2.0/mlflow/experiments/search"]:
        for query in ("", "?token=", "?token=wrong", f"?token={served.token[:-1]}", "?token=%ff"):
            assert get(served, path + query)[0] == 403, path
        assert requests.post(served.root + path).status_code == 403
    assert [get(served, path, Authorization=f"token {served.token}")[0] for path in paths] == [200] * 6


def test_the_cookie_serves_our_pages_and_no_neighbours(served):
    cookie = requests.get(served.address).headers["Set-Cookie"].partition(";")[0]
    assert get(served, "", Cookie=cookie)[0] == 200 and get(served, "?token=wrong", Cookie=cookie)[0] == 403
    assert get(served, "", Cookie=cookie, Origin="http://127.0.0.1:9")[0] == 403
    assert (
        get(served, "", Cookie=cookie, **{"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"})[0]
        == 403
    )


def test_no_path_leaves_the_trials_folders(served):
    files, up = f"{served.sweep}file/", "../" * 3
    inside = f"trials/{served.best:04d}/files/"
    assert get(served, f"{files}{inside}page.html?token={served.token}") == (200, HTML)
    outside = [f"{up}private.txt", f"{up}private.txt".replace("/", "%2f").replace(".", "%2e"), "space.yaml"]
    outside += [
        f"{inside}out.txt",
        f"/{served.cwd}/private.txt",
        "trials/../journal.jsonl",
        "%00",
        "a" * 5000,
    ]
    for path in [
        *(files + one for one in outside),
        "sweeps/../sweeps/",
        "sweeps/%2e%2e/%2e%2e/",
        "sweeps/b%2f../x/",
    ]:
        assert get(served, f"{path}?token={served.token}")[0] == 404, path


def test_html_in_a_log_a_file_or_a_parameter_stays_text_and_two_sweeps_compare(served, browser):
    page = (tab := Tab(browser)).page
    page.goto(served.address)
    for box in page.locator("input[type=checkbox]").all():
        box.check()
    page.click("text=Compare the ticked sweeps")
    assert page.inner_text("h1").startswith("2 sweeps") and "token" not in page.url
    page.goto(served.root + served.sweep)
    assert HTML in page.inner_text("#leaderboard")
    page.click(f"tr[data-trial='{served.best}'] a:text('files')")
    assert page.inner_text("pre") == HTML and not page.locator("a:text('out.txt')").count()
    for name in ("files/page.html", "log"):
        page.click(f"a:text('{name}')")
        assert page.inner_text("body") == HTML
        page.go_back()
    assert not [error for error in tab.errors if "favicon" not in error]


def test_a_port_that_is_taken_is_explained(served):
    port = urlsplit(served.root).port
    assert f"port={port}: it is in use" in Command("ui", f"port={port}", cwd=served.cwd).finish(2).output


HELD = """
    def train(params, trial):
        model = nn.Linear(1, 1)
        trial.keep(model=model)
        print("<b>begun</b>")
        for epoch in trial.epochs():
            model.bias.data += 1
            while epoch == 3 and trial.number >= int(Path("allowed").read_text() or 0):
                time.sleep(0.05)
            trial.report({"score": params["x"] + epoch})
    """


def test_the_report_and_mlflow_follow_a_real_sweep_on_a_tracking_server(here, store, browser):
    params = {"x": {"choice": [0.5, 0.25, 0.75]}, "unused": {"choice": ["a"]}}
    (here / "allowed").write_text("1")
    with MlflowServer(here) as tracking, ui(here) as server:
        settings = {"sampler": "grid", "asha": False, "concurrency": 1, "mlflow": {"uri": tracking.uri}}
        sweep = Command("sweep", f"space={write_project(here, HELD, params, **settings)}", cwd=here)
        try:
            sweep.wait_until(lambda: "[1/3]" in sweep.output)
            assert "Watch    python -m tune.ui\n" in sweep.output
            page = (tab := Tab(browser, width=1280, height=600)).page
            page.goto(server.address)
            page.click("tr.running a")
            page.wait_for_selector("#progress :text('epoch 2/3')")
            assert re.search(r"1/3 trials .* left\s+Best so far: trial 0", page.inner_text("#progress"))
            client = MlflowClient(tracking.uri)

            def shown():
                runs = {run.data.tags.get("trial"): run.data for run in client.search_runs(["1"])}
                return "1" in runs and runs["1"].tags["epoch"] == "2" and runs

            runs = wait_for(shown)
            assert runs["1"].metrics["score"] == 2.25 and runs[None].tags["progress"] == "1/3 trials"

            page.wait_for_selector("tr[data-trial='1']")
            page.click("th:has-text('trial') button")
            page.click("tr[data-trial='0'] button")
            page.fill("#filter", "x>0.3")
            page.evaluate("document.getElementById('leaderboard').scrollIntoView()")
            top = page.locator("#leaderboard").bounding_box()["y"]
            if shots := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{shots}/live.png", full_page=True)
            (here / "allowed").write_text("3")
            page.wait_for_selector("h1:has-text('Trial 2 wins')", state="attached")
            sweep.finish()
        finally:
            sweep.process.kill()
        assert page.locator("#leaderboard tbody tr:visible td:nth-child(2)").all_inner_texts() == ["0", "2"]
        assert page.inner_text("#pin").count("Trial 0 is pinned") and page.input_value("#filter") == "x>0.3"
        assert page.locator("#leaderboard").bounding_box()["y"] == pytest.approx(top, abs=2)
        assert "never reads" in page.inner_text("#progress") and "train.py" in page.inner_text("#commands")
        assert "never reads it" in (newest(here) / "report.html").read_text()
        with page.expect_download() as download:
            page.click("tr[data-trial='2'] a:text('checkpoint')")
        assert torch.load(download.value.path())["model"].keys() == {"weight", "bias"}
        page.click("tr[data-trial='2'] a:text('log')")
        assert "<b>begun</b>" in page.inner_text("body") and not [e for e in tab.errors if "favicon" not in e]
        through = requests.get(f"{server.root}mlflow/?token={server.token}").url.partition("#")[0]
        found = requests.post(
            f"{through}api/2.0/mlflow/runs/search?token={server.token}", json={"experiment_ids": ["1"]}
        )
        assert through.startswith(server.root) and len(found.json()["runs"]) == 4
