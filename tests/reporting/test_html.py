"""report.html and comparison.html in a real browser."""

import csv
import json
import math
import random
import re

import pytest

import tune
from benchmarks.report_speed import write_sweep
from tests.browsing import Tab
from tests.launches import launch
from tests.sweeps import simulate
from tune.analysis.findings import findings_of
from tune.cli.arguments import Args
from tune.report import report
from tune.reporting import charts, formatting
from tune.storage.explanations import why_stopped
from tune.storage.locks import holding
from tune.storage.record import Record

TEXTS = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(2)>', "{{ 7 * 7 }}", "@SUM(A1)"]
PARAMS = {
    "<b>text</b>": {"choice": TEXTS},
    "lr": {"loguniform": [1e-4, 1], "default": 1e-4},
    "optimizer": {"choice": [{"type": "SGD", "momentum": {"uniform": [0, 1]}}, {"type": "Adam"}]},
}
NOT_DIMMED = """marks => marks.filter((mark) => {
  const style = getComputedStyle(mark);
  return style.opacity * style.strokeOpacity > 0.7;
}).map((mark) => Number(mark.dataset.trial))"""
HARD_TO_READ = """page => {
  const faults = page.scrollWidth > page.clientWidth ? ["the page is too wide"] : [];
  for (const plot of page.querySelectorAll(".plot")) {
    const left = plot.getBoundingClientRect().left - plot.scrollLeft, seen = [];
    for (const label of plot.querySelectorAll("text:not(:empty)")) {
      const box = label.getBoundingClientRect(), text = label.textContent;
      if (box.height < 12) faults.push(`${text} is too small`);
      if (box.left < left - 1 || box.right > left + plot.scrollWidth + 1) faults.push(`${text} is cut off`);
      for (const other of seen)
        if (box.left < other.right && other.left < box.right && Math.abs(box.top - other.top) < 10)
          faults.push(`${text} overlaps another label`);
      seen.push(box);
    }
    if (!plot.querySelector(".columns") && plot.scrollWidth > plot.clientWidth) faults.push("it scrolls");
  }
  return faults;
}"""


def curve(params, epoch, seed=0):
    if params["lr"] > 0.5:
        raise KeyError(f"</pre><script>alert({params['lr']})</script>")
    luck = random.Random(f"{params}/{seed}").gauss(0, 0.01)
    return math.nan if params["lr"] > 0.1 else epoch - abs(math.log10(params["lr"]) + 2) + luck


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    settings = {"trials": 40, "epochs": 9, "sampler": "random", "confirm": True, "audit": True}
    return launch(tmp_path_factory.mktemp("sweep"), curve, params=PARAMS, **settings)[0]


@pytest.fixture
def opened(browser):
    tabs = []

    def open_file(path):
        tabs.append((Tab(browser), path.as_uri()))
        tabs[-1][0].page.goto(path.as_uri())
        return tabs[-1][0].page

    yield open_file
    for tab, uri in tabs:
        assert not tab.errors and [request.url for request in tab.requests] == [uri]
        tab.page.close()


def column(page, heading):
    index = page.locator("#leaderboard th").all_text_contents().index(heading) + 1
    return page.locator(f"#leaderboard tbody tr:not([hidden]) td:nth-child({index})").all_text_contents()


def chart(page, title):
    return page.locator(f'svg[aria-label="{title}"]')


def drawn(page, title, style=""):
    marks = chart(page, title).locator(f"[data-trial]{style}")
    return set(marks.evaluate_all("marks => marks.map(mark => Number(mark.dataset.trial))"))


@pytest.mark.slow
def test_the_answer_comes_first_and_every_chart_has_its_trials(record, opened):
    page, state = opened(record.folder.report), record.state
    assert page.inner_text("h1").startswith(
        f"Trial {state.best.number} wins, with score {state.best.score:.4f}"
    )
    assert f"{state.best.score - state.baseline.score:.4f} better than your defaults" in page.inner_text(
        ".gain"
    )
    assert "Use trial" in page.inner_text("#confirmation") and "Keep grace: 1" in page.inner_text("#audit")

    def numbers(*statuses):
        return {trial.number for trial in state.trials if trial.status in statuses}

    assert chart(page, "Learning curves").locator("path.rung").count() == 2
    for title in "Learning curves", "Best score against time", "lr", "Parallel coordinates":
        assert drawn(page, title) >= numbers("completed") and drawn(page, title, ".stopped") == numbers(
            "stopped"
        )
    assert drawn(page, "Timeline of the slots") == set(range(40))
    assert drawn(page, "optimizer.momentum (SGD)") == {
        t.number for t in state.trials if t.params["optimizer"]["type"] == "SGD"
    }
    decades = [
        chart(page, "lr").get_by_text(text, exact=True).get_attribute("x").rstrip("%")
        for text in ("0.001", "0.01", "0.1")
    ]
    assert float(decades[1]) == pytest.approx((float(decades[0]) + float(decades[2])) / 2, abs=0.2)
    assert page.locator("#importance span").first.inner_text() == "lr"
    groups = [text.partition(":")[0] for text in page.locator("#failures summary").all_text_contents()]
    assert sorted(groups) == sorted(
        f"{len(numbers(status))} trials {status}" for status in ("diverged", "failed")
    )
    assert all(
        re.fullmatch(r"Stopped after epoch [13], with score \S+: it needed \S+ to go on\.", why)
        for why, status in zip(column(page, "why"), column(page, "status"), strict=True)
        if status == "stopped"
    )


@pytest.mark.slow
def test_the_leaderboard_sorts_by_value_and_filters(record, opened):
    page, trials = opened(record.folder.report), record.state.trials
    assert column(page, "trial")[0] == str(record.state.best.number)
    by_lr = [str(trial.number) for trial in sorted(trials, key=lambda trial: trial.params["lr"])]
    for expected in by_lr, by_lr[::-1]:
        page.get_by_role("button", name=re.compile("^lr")).click()
        assert column(page, "trial") == expected
    page.get_by_role("button", name=re.compile("^score")).click()
    assert column(page, "trial")[0] == str(record.state.best.number)
    page.fill("#filter", "DIVERGED")
    diverged = sum(trial.status == "diverged" for trial in trials)
    assert column(page, "status") == ["diverged"] * diverged
    for text, found, count in [
        ("DIVERGED", None, f"{diverged} of 40 trials"),
        ("trial 9", {"9"}, "1 of 40 trials"),
        (" Trials 3, 12", {"3", "12"}, "2 of 40 trials"),
        ("trial 40", set(), "0 of 40 trials"),
        ("", {*by_lr}, "40 trials"),
    ]:
        page.fill("#filter", text)
        assert found in (None, {*column(page, "trial")}) and page.inner_text("#count") == count
    chart(page, "lr").locator(".winner").dispatch_event("pointerover")
    assert f"trial: {record.state.best.number}\n" in page.inner_text("#tip")


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_score_off_the_scale_is_an_arrow_and_the_first_click_puts_the_best_on_top(here, opened, mode, sign):
    costs, other = [3, 1, 2, 1, 4, 2.5, 900, 3.5], {"min": "max", "max": "min"}[mode]
    settings = {"params": {"i": {"choice": [*range(8)]}}, "sampler": "grid", "trials": 8, "asha": False}
    record, _ = launch(
        here,
        lambda p, epoch, seed: {"acc": sign * costs[p["i"]], "size": -sign * (p["i"] == 5)},
        **settings | {"metric": "acc", "mode": mode, "objectives": {"acc": mode, "size": other}},
    )
    page = opened(record.folder.report)
    for title in "Learning curves", "Best score against time", "i", "acc against size":
        assert drawn(page, title, ".arrow") == {6}
        assert drawn(page, title, ":not(.beyond)") == {*range(8)} - {6}
        arrow, worst = (chart(page, title).locator(f"[data-trial='{n}']").last.bounding_box() for n in (6, 4))
        assert sign * (worst["y"] + worst["height"] / 2 - arrow["y"] - arrow["height"] / 2) > 8
    assert "hollow arrow" in page.inner_text("#course")
    page.get_by_role("button", name=re.compile("^acc")).click()
    assert column(page, "trial") == [*"13250746"]
    page.get_by_role("button", name=re.compile("^size")).click()
    assert column(page, "trial")[-1] == "5"


@pytest.mark.slow
def test_a_click_or_the_keyboard_pins_a_trial_and_dims_the_rest(record, opened):
    page, order = opened(record.folder.report), [trial.number for trial in record.state.leaderboard]

    def bright():
        page.mouse.move(0, 0)
        return {*page.locator("[data-trial]:not(.bar)").evaluate_all(NOT_DIMMED)}

    chart(page, "Timeline of the slots").scroll_into_view_if_needed()
    bar = chart(page, "Timeline of the slots").locator(".winner").last.bounding_box()
    page.mouse.click(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    assert bright() == {order[0]} and page.inner_text("#pin div").startswith(f"Trial {order[0]} is pinned")
    page.get_by_role("button", name="Unpin").click()
    assert bright() == {*order} and page.is_hidden("#pin")
    page.locator("#leaderboard th button").last.focus()
    for key in "Tab", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert bright() == {order[1]}
    page.keyboard.press("ArrowDown")
    assert bright() == {order[2]} and page.inner_text("[aria-pressed=true]") == str(order[2])
    page.keyboard.press("Escape")
    assert bright() == {*order}
    stopped = next(trial for trial in record.state.trials if trial.was_stopped)
    page.fill("#filter", f"trial {stopped.number}")
    page.keyboard.press("Enter")
    assert bright() == {stopped.number} and why_stopped(stopped) in page.inner_text("#pin")
    page.click(f"tr[data-trial='{stopped.number}'] td:nth-child(3)")
    assert bright() == {*order}


@pytest.mark.slow
def test_the_page_can_be_read_at_every_width_and_in_both_themes(record, opened):
    page = opened(record.folder.report)
    assert "The last axis is the trial's rank by score" in page.inner_text("#parameters")
    for width in 390, 600, 900, 1400:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("html").evaluate(HARD_TO_READ) == [], width

    def is_dark():
        ink, paper = page.evaluate(
            "(({color, backgroundColor}) => [color, backgroundColor])(getComputedStyle(document.body))"
        )
        ink, paper = (int(re.findall(r"\d+", colour)[1]) for colour in (ink, paper))
        assert abs(ink - paper) > 180
        return paper < ink

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("text=Light theme")
    assert not is_dark()


@pytest.mark.slow
def test_the_users_text_stays_text_in_the_page_and_the_csv(record, opened):
    page = opened(record.folder.report)
    assert set(column(page, "<b>text</b>")) == set(TEXTS)
    assert "<b>text</b>" in page.locator(".columns b").all_text_contents()
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    with page.expect_download() as download:
        page.click("#export")
    exported = download.value.path().read_bytes()
    assert exported == record.folder.table.read_bytes()
    cells = {row["params.<b>text</b>"] for row in csv.DictReader(exported.decode().splitlines())}
    assert cells == {f"'{text}" if text[0] in "=@" else text for text in TEXTS}
    assert "<" not in record.folder.description.read_text()


@pytest.mark.slow
def test_two_thousand_trials_stay_usable(tmp_path, opened):
    record = write_sweep(tmp_path, 2000)
    assert report(Args([f"sweep={record.folder.path}"])) == 0 and record.folder.report.stat().st_size < 4e6
    page = opened(record.folder.report)
    assert page.inner_text("h1").startswith(f"Trial {record.state.best.number} wins")
    page.click("th:nth-child(2) button")
    assert column(page, "trial") == [str(number) for number in range(200)]
    page.evaluate("document.querySelector('.scroll').scrollTop = 1e6")
    page.wait_for_selector("tr[data-trial='399']")
    page.fill("#filter", "1999")
    assert "1999" in column(page, "trial")


@pytest.mark.slow
def test_sweeps_are_compared_if_they_have_the_same_goal(here, capsys, opened):
    records = [simulate(here, lambda p, epoch, top=top: top, name=f"up to {top}") for top in (1, 2)]
    arguments = [f"sweep={record.folder.path}" for record in records]
    assert report(Args(arguments)) == 0 and re.search(
        r"up to 1/.* 1\.0000.*\nup to 2/.* 2\.0000", capsys.readouterr().out
    )
    page = opened(here / "comparison.html")
    assert page.locator("tbody td:nth-child(6)").all_text_contents() == ["1.0000", "2.0000"]
    assert page.locator("path.lead").count() == 2
    with pytest.raises(tune.InputError, match="Compare only sweeps with the same metric and mode"):
        report(Args([*arguments, f"sweep={simulate(here, lambda p, epoch: 1, mode='min').folder.path}"]))


@pytest.mark.parametrize("events", [1, 3, 4, 14])
def test_a_running_sweep_gets_a_report_and_is_left_as_it_is(here, capsys, events):
    folder = simulate(here, curve, params=PARAMS, crash_after=events).folder
    journal = folder.journal.read_bytes()
    with holding(folder.lock("driver"), patience=0):
        assert report(Args([f"sweep={folder.path}"])) == 0
    heading = "leads, with" if Record(folder.path).state.best else "No trial has a score that can win yet"
    assert heading in folder.report.read_text() and not capsys.readouterr().err
    assert folder.journal.read_bytes() == journal and not folder.summary.exists()


@pytest.mark.parametrize("score", [math.nan, 0, 1e308, -1e-320])
def test_odd_scores_get_a_report(here, capsys, score):
    record, _ = launch(here, lambda p, epoch, seed: score * (-1) ** epoch, trials=13, sampler="random")
    assert "report" not in capsys.readouterr().err and "nan " not in re.sub(
        r">[^<]*<", "", record.folder.report.read_text()
    )


def test_a_report_that_cannot_be_written_costs_only_a_warning(here, capsys):
    folder = simulate(here, lambda p, epoch: 1).folder
    folder.table.mkdir()
    launch(here, lambda p, epoch, seed: 1, resume="last", trials=5)
    assert "The report could not be written" in capsys.readouterr().err
    assert json.loads(folder.summary.read_text())["status"] == "completed"


def test_the_filter_the_pin_and_the_theme_do_what_a_reader_expects(record, browser):
    page = Tab(browser, width=1280).page
    page.goto(record.folder.report.as_uri())
    trials, choice = record.state.trials, tune.load(record.folder.path).best.number

    def found(text):
        page.fill("#filter", text)
        return {*map(int, page.locator("#leaderboard tbody tr:visible td:nth-child(2)").all_inner_texts())}

    assert found("winner") == {choice} and found("1") == {1}
    assert found("stopped early") == {t.number for t in trials if t.was_stopped and t.number != choice}
    assert found("lr > 1e-2") == {t.number for t in trials if t.params["lr"] > 0.01}
    assert found(">8") == {t.number for t in trials if (t.score or 0) > 8}
    last = record.state.leaderboard[-1].number
    page.locator(f"#course path.bar[data-trial='{last}']").first.dispatch_event("click")
    row, pane = (page.locator(one).bounding_box() for one in ("tr.pinned", "#leaderboard .scroll"))
    assert pane["y"] < row["y"] < pane["y"] + pane["height"]
    assert page.locator("#course figure svg svg:has(.bar) > :last-child").get_attribute("data-trial") == str(
        last
    )
    why = page.locator("tr.pinned .why").bounding_box()
    assert why["x"] + why["width"] <= pane["x"] + pane["width"]
    page.click("#theme")
    page.reload()
    assert page.inner_text("#theme") == "Light theme"


def test_charts_reach_the_rank_axis_and_reuse_a_slots_row(record):
    plot = charts.parallel(findings_of(record))
    ends = {mark.trial for mark in plot.marks if f"L{plot.across(len(plot.columns) - 1)} " in mark.path}
    assert ends == findings_of(record).normalized_ranks.keys()
    record = Record(record.folder.path)
    for number, attempt in enumerate(one for trial in record.state.trials for one in trial.attempts):
        attempt.slot, attempt.began, attempt.ended = number, number, number + 1.5
    assert {*charts._rows(record.state).values()} == {0, 1}


@pytest.mark.parametrize(
    ("number", "text"), [(99.996, "99.996"), (100.04, "100.04"), (100.0, "100"), (0.1 + 0.2, "0.3")]
)
def test_a_rounded_number_does_not_look_exact(number, text):
    assert formatting.measure(number) == formatting.value(number) == text
