"""MLflow's own UI, as a user reaches it from a sweep's ending."""

import re
import shlex
import sys

from mlflow import MlflowClient

from tests.browsing import Tab
from tests.launches import launch
from tests.reporting.test_html import HARD_TO_READ
from tests.servers import MlflowServer
from tune.cli.arguments import Args
from tune.report import report
from tune.tracking.address import LOCAL_UI

PARAMS = {"x": {"choice": [3, 1, 4, 2], "default": 3}, "note": {"choice": ["<script>alert(1)</script>"]}}
SWEEP = {"params": PARAMS, "metric": "acc", "sampler": "grid", "name": "demo"}


def run_names(page, count):
    """Those of the trials, which follow the sweep's own run."""
    page.wait_for_selector(f".ag-row[row-index='{count}'] a")
    rows = [page.locator(f".ag-row[row-index='{index}'] a").first for index in range(count + 1)]
    assert rows[0].inner_text().startswith("demo 2")
    return [row.inner_text() for row in rows[1:]]


def headings(page):
    page.wait_for_selector(".ag-row[row-index='1'] a")
    return {text.strip() for text in page.locator(".ag-header-cell").all_inner_texts()}


def printed(capsys):
    return re.search(
        r"Browse +(.*)\nthen open +(\S+)\n.*Override saved view", capsys.readouterr().out
    ).groups()


def test_the_printed_command_and_link_open_the_leaderboard_and_the_report(here, store, capsys, browser):
    launch(here, lambda p, epoch, seed: p["x"], mlflow={"uri": store}, **SWEEP)
    command, link = printed(capsys)
    # Here all tie, which MLflow's own order would give to the newest.
    launch(here, lambda p, epoch, seed: 1, mlflow={"uri": store}, mode="min", **SWEEP)
    _, tied = printed(capsys)
    two = {"objectives": {"acc": "max", "size": "min"}, "asha": False}
    launch(here, lambda p, e, s: {"acc": p["x"] % 4, "size": p["x"]}, mlflow={"uri": store}, **SWEEP | two)
    _, with_front = printed(capsys)
    (here / "elsewhere").mkdir()
    with MlflowServer(here / "elsewhere", shlex.split(command)) as server:
        tab = Tab(browser, width=1800)
        page = tab.page
        page.goto(link.replace(LOCAL_UI, server.uri))
        assert run_names(page, 4) == ["trial 2", "trial 0 (defaults)", "trial 3", "trial 1"]
        assert {"score", "x", "note"} <= headings(page)
        assert page.locator(".ag-header-cell:has-text('stopped')").bounding_box()["width"] > 600
        page.click("text=Override saved view")
        page.reload()
        assert {"score", "x", "note"} <= headings(page)
        assert "<script>alert(1)</script>" in page.inner_text(".ag-center-cols-container")
        page.goto(f"{page.url}&compareRunsMode=CHART")
        page.wait_for_selector("text=Parallel Coordinates")
        page.wait_for_selector(".js-plotly-plot .scatterlayer .trace")

        page.click(".ag-row[row-index='0'] a")
        page.wait_for_selector("strong:has-text('Best of 4: trial 2, acc 4.0000')")
        assert link.endswith(page.get_attribute("a:text('Open the leaderboard')", "href"))
        # A click would open a second tab, which loads all of MLflow again.
        page.goto(f"{server.uri}/" + page.get_attribute("a:text('Open the report')", "href"))
        inside = page.frame_locator("iframe")
        inside.locator("th:nth-child(2) button").click()
        assert inside.locator("h1").inner_text().startswith("Trial 2 wins")
        assert inside.locator("#leaderboard td:nth-child(2)").all_text_contents() == ["0", "1", "2", "3"]
        assert inside.locator("html").evaluate(HARD_TO_READ) == []
        assert all(r.url.startswith("blob:") for r in tab.requests if r.frame is not page.main_frame)
        # MLflow's own page has errors: it asks its server for things that only a hosted one has.
        assert not [error for error in tab.errors if not error.startswith(server.uri)]
        assert tab.hosts == {"127.0.0.1"}

        page.goto(tied.replace(LOCAL_UI, server.uri))
        page.wait_for_selector("text=tune.score_order", state="attached")
        assert run_names(page, 4) == ["trial 0 (defaults)", "trial 1", "trial 2", "trial 3"]

        page.goto(with_front.replace(LOCAL_UI, server.uri))
        page.wait_for_selector(".ag-header-cell:has-text('score_size')")
        assert run_names(page, 4) == ["trial 0 (defaults)", "trial 3", "trial 1", "trial 2"]
        assert page.inner_text(".ag-center-cols-container").count("yes") == 3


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
