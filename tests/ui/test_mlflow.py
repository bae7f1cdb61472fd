"""MLflow's own UI, as a user reaches it through `tune.ui`."""

import math
import re
import sys

import requests
from mlflow import MlflowClient

from tests.browsing import Tab, ui
from tests.launches import launch
from tests.reporting.test_html import HARD_TO_READ
from tests.servers import MlflowServer
from tests.sweeps import wait_for
from tune.cli.arguments import Args
from tune.report import report
from tune.ui.server import link

PARAMS = {"x": {"choice": [3, 1, 4, 2], "default": 3}, "note": {"choice": ["<script>alert(1)</script>"]}}
SWEEP = {"params": PARAMS, "metric": "acc", "sampler": "grid", "name": "demo", "asha": {"adaptive": False}}


def run_names(page, count):
    """Those of the trials, which follow the sweep's own run."""
    page.wait_for_selector(f".ag-row[row-index='{count}'] a")
    rows = [page.locator(f".ag-row[row-index='{index}'] a").first for index in range(count + 1)]
    assert rows[0].inner_text().startswith("demo 2")
    return [row.inner_text() for row in rows[1:]]


def headings(page):
    page.wait_for_selector(".ag-row[row-index='1'] a")
    return {text.strip() for text in page.locator(".ag-header-cell").all_inner_texts()}


def ports(server):
    return [one for process in server.processes() for one in process.net_connections() if not one.raddr]


def in_mlflow(server, record):
    return f"{server.root}{link(record.folder.path)}mlflow?token={server.token}"


def test_the_list_leads_to_the_leaderboard_and_that_to_the_report(here, store, capsys, browser):
    settings = SWEEP | {"mlflow": {"uri": store}}
    two = {"objectives": {"acc": "max", "size": "min"}, "asha": False}
    with_front, _ = launch(here, lambda p, e, s: {"acc": p["x"] % 4, "size": p["x"]}, **settings | two)
    # Here all tie, which MLflow's own order would give to the newest.
    tied, _ = launch(here, lambda p, epoch, seed: 1, mode="min", **settings)
    launch(here, lambda p, epoch, seed: p["x"] if p["x"] > 1 else math.nan, **settings)
    words = re.findall(r"Browse +python -m tune.ui(.*)", capsys.readouterr().out)[-1].split()
    with ui(here, *words) as server:
        tab = Tab(browser, width=1800)
        page = tab.page
        page.goto(server.address)
        page.click("a:text('MLflow')")
        base = page.url.partition("#")[0]
        assert run_names(page, 4) == ["trial 2", "trial 0 (defaults)", "trial 3", "trial 1"]
        assert {"score", "x", "note"} <= headings(page)
        page.set_viewport_size({"width": 3000, "height": 900})  # a column out of sight is not drawn
        assert page.locator(".ag-header-cell:has-text('why')").bounding_box()["width"] > 600
        page.set_viewport_size({"width": 1800, "height": 900})
        assert server.listeners().keys() == {"127.0.0.1"} and len(ports(server)) == 1
        page.click("text=Override saved view")
        page.reload()
        assert {"score", "x", "note"} <= headings(page)
        assert "<script>alert(1)</script>" in page.inner_text(".ag-center-cols-container")
        page.goto(f"{page.url}&compareRunsMode=CHART")
        page.wait_for_selector("text=Parallel Coordinates")
        page.wait_for_selector(".js-plotly-plot .scatterlayer .trace")

        page.click(".ag-row[row-index='0'] a")
        page.wait_for_selector("strong:has-text('Best of 4: trial 2, acc 4.0000')")
        assert "viewStateShareKey" in page.get_attribute("a:text('Open the leaderboard')", "href")
        # A click would open a second tab, which loads all of MLflow again.
        page.goto(base + page.get_attribute("a:text('Open the report')", "href"))
        inside = page.frame_locator("iframe")
        inside.locator("th:nth-child(2) button").click()
        assert inside.locator("h1").inner_text().startswith("Trial 2 wins")
        assert inside.locator("#leaderboard td:nth-child(2)").all_text_contents() == ["0", "1", "2", "3"]
        assert inside.locator("html").evaluate(HARD_TO_READ) == []
        assert all(r.url.startswith("blob:") for r in tab.requests if r.frame is not page.main_frame)
        # MLflow's own page has errors: it asks its server for things that only a hosted one has.
        assert not [error for error in tab.errors if not error.startswith(base)]
        assert tab.hosts == {"127.0.0.1"}

        page.goto(in_mlflow(server, tied))
        page.wait_for_selector("text=tune.score_order", state="attached")
        assert run_names(page, 4) == ["trial 0 (defaults)", "trial 1", "trial 2", "trial 3"]

        page.goto(in_mlflow(server, with_front))
        page.wait_for_selector(".ag-header-cell:has-text('score_size')")
        assert run_names(page, 4) == ["trial 0 (defaults)", "trial 3", "trial 1", "trial 2"]
        assert page.inner_text(".ag-center-cols-container").count("yes") == 3
        api = f"{base}ajax-api/2.0/mlflow/experiments/search?max_results=9"
        assert [requests.get(api + more).status_code for more in ("", f"&token={server.token}")] == [403, 200]
    wait_for(lambda: not server.processes())  # although it was killed


def test_plain_mlflow_ui_finds_the_sweep_and_lists_its_view(here, store, browser):
    record, _ = launch(here, lambda p, epoch, seed: p["x"], mlflow=True, **SWEEP)
    with MlflowServer(here, [sys.executable, "-m", "mlflow", "ui", "--workers", "1"]) as server:
        page = Tab(browser, width=1800).page
        page.goto(f"{server.uri}/#/experiments/1")
        page.click("text=Model training")
        page.click("button:has-text('Views')")
        page.click(f"[role=menu] >> text=demo {record.folder.path.name}")
        assert run_names(page, 4)[0] == "trial 2"


def test_the_parent_has_the_curve_and_the_description_unless_the_user_wrote_another(here, store):
    record, _ = launch(here, lambda p, epoch, seed: p["x"], mlflow={"uri": store}, **SWEEP)
    client, parent = MlflowClient(store), record.mlflow_runs()["run_id"]
    curve = sorted(client.get_metric_history(parent, "score"), key=lambda point: point.step)
    assert [point.value for point in curve[:4]] == [3, 3, 4, 4]
    assert "1.0000 better than your defaults" in client.get_run(parent).data.tags["mlflow.note.content"]
    assert {"report.html", "trials.csv", "best.yaml", "next.yaml"} <= {
        f.path for f in client.list_artifacts(parent)
    }
    client.set_tag(parent, "mlflow.note.content", "my notes")
    assert report(Args([f"sweep={record.folder.path}"])) == 0
    assert client.get_run(parent).data.tags["mlflow.note.content"] == "my notes"
