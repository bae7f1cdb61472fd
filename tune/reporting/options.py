"""The verdict on compared options, and the prediction for a larger size: as sentences, and as charts."""

from collections import defaultdict

import numpy as np

from tune.analysis.dimensions import Dimension
from tune.analysis.extrapolation import FEWEST_SIZES, Prediction, Trend
from tune.analysis.findings import Findings
from tune.analysis.options import Doubts, Option, Verdict
from tune.reporting import charts, formatting, sentences
from tune.reporting.drawing import Mark, Plot, Ruler, score_ruler

_HUES, _MOST_PANELS, _RESAMPLES, _MOST_STEPS = 6, 6, 200, 60


def name(option: Option) -> str:
    return formatting.value(option.value)


def style(option: Option) -> str:
    return f"hue{option.index % _HUES}"


def rows(findings: Findings, verdict: Verdict) -> list[list[str]]:
    """The headings, then a row for each option."""
    config, fresh = findings.record.config, ["on fresh seeds"] * bool(verdict.finalists)
    chosen = config.compared and config.compared.node.path
    table = [[config.compare or "", "trials", "best", config.metric, *fresh, "settings"]]
    for option in verdict.options:
        best, finalist = option.best, verdict.finalists.get(option.index)
        searched = config.params.searched(best.params) if best else {}
        own = {path: value for path, value in searched.items() if path not in (config.compare, chosen)}
        means = [sentences.mean_and_spread(finalist) if finalist else "-"] * bool(fresh)
        result = [f"trial {best.number}", formatting.score(best.score)] if best else ["-", "-"]
        table.append([name(option), str(len(option.trials)), *result, *means, formatting.settings(own)])
    return table


def conclusion(findings: Findings, verdict: Verdict) -> list[str]:
    first, second = verdict.options[:2]
    if first.best is None:
        return ["No option has a score yet."]
    if verdict.gap is None:
        where = " on every fresh seed" * bool(verdict.finalists)
        return [f"{name(first)} is the only option with a score{where}.", *_unfair(verdict)]
    lead = f"{name(first)} leads {name(second)} by {formatting.difference(verdict.gap, first.best.score)}"
    if verdict.noise is not None:
        noise = formatting.difference(verdict.noise, first.best.score)
        is_larger = "larger than" if verdict.is_clear else "within"
        said = [f"{lead}, which is {is_larger} the noise of the seeds and the search ({noise})."]
    elif verdict.finalists:
        said = [f"{lead}. The noise is unknown, since the seeds changed too little."]
    else:
        run = f"{formatting.resume_command(findings.record)} confirm=true"
        said = [f"{lead}. Whether that holds on other seeds is not known."]
        said += [] if findings.record.config.confirm else [f"To find out: {run}"]
    return said + _unfair(verdict)


def _unfair(verdict: Verdict) -> list[str]:
    return [f"Not yet fair to {name(one.option)}: {'; '.join(_reasons(one))}." for one in verdict.doubts]


def _reasons(doubts: Doubts) -> list[str]:
    option, reasons = doubts.option, []
    if doubts.has_failures:
        reasons.append(f"{option.failed} of its {len(option.trials)} trials failed or diverged")
    elif doubts.is_short:
        reasons.append(
            f"it has had only {formatting.count(len(option.trials), 'trial')}"
            if option.best
            else "none of its trials can win"
        )
    reasons += [
        f"its best lies at the {'upper' if high else 'lower'} bound of {one.label}"
        for one, high in doubts.at_bounds
    ]
    return reasons + ["its search was still improving"] * doubts.is_improving


def predictions(findings: Findings, size: float) -> tuple[list[Prediction], list[str]]:
    """What can be predicted for that size, and the lines that say so, or why nothing can."""
    trends, path = findings.trends, findings.record.config.compare
    if not trends:
        return [], ["Nothing is predicted: no number is searched at every size."]
    if len(sizes := trends[0].sizes) < FEWEST_SIZES:
        have = (
            f"It takes {FEWEST_SIZES} sizes with a few finished trials each, and the sweep has {len(sizes)}"
        )
        return [], [f"Nothing is predicted. {have}."]
    more = "Resume with more trials, or with asha=false, and widen a range whose best lies at a bound."
    if not (pinned := [trend for trend in trends if trend.draws is not None]):
        return [], ["Nothing is predicted: the trials do not pin down the best values at each size.", more]
    found = [trend.predict(size) for trend in pinned]
    lines = [f"At {path}={size:.12g}, with 90% intervals:"]
    lines += [f"  {one.dimension.label}  {_with_interval(one)}" for one in found]
    lines.append(f"As a test, {sizes[-1]:.12g} predicted from the smaller sizes:")
    lines += [f"  {trend.scale.dimension.label}  {_self_test(trend)}" for trend in pinned]
    if loose := [trend.scale.dimension.label for trend in trends if trend.draws is None]:
        lines.append(f"The trials do not pin down {', '.join(loose)}, so that is not predicted.")
    return found, lines


def _with_interval(one: Prediction) -> str:
    return "{} ({} to {})".format(*map(formatting.value, (one.value, one.low, one.high)))


def _self_test(trend: Trend) -> str:
    if (predicted := trend.self_test()) is None:
        return "cannot be tested: the smaller sizes alone do not pin it down"
    found = trend.at(-1).value
    if predicted.is_log:
        off = f"a factor of {max(predicted.value / found, found / predicted.value):.2f}"
    else:
        off = formatting.value(float(abs(predicted.value - found)))
    return f"{_with_interval(predicted)}, against {formatting.value(found)} found there: off by {off}"


def by_trials(findings: Findings, verdict: Verdict) -> Plot:
    """Each option's best score so far. Its band is what the same trials give when they are drawn anew."""
    objective, rng, lines = findings.record.state.objective, np.random.default_rng(0), []
    for option in verdict.options:
        costs = np.array(
            [trial.rank_key()[0].costs[0] if trial.can_win else np.inf for trial in option.trials]
        )
        counts = np.unique(np.linspace(1, len(costs), min(len(costs), _MOST_STEPS)).astype(int))
        points = []
        for count in counts.tolist():
            if len(own := costs[:count][np.isfinite(costs[:count])]):
                unlucky = np.quantile(
                    rng.choice(own, (_RESAMPLES, len(own))).min(axis=1), 0.9, method="lower"
                )
                points.append((count, objective.cost(float(own.min())), objective.cost(float(unlucky))))
        lines.append((option, points))
    # The ends count many times, so that none is left out as an outlier.
    shown = [best for _, points in lines for _, best, _ in points + points[-1:] * len(points)]
    most = max(len(option.trials) for option in verdict.options)
    ruler = Ruler(1, max(2, most), whole=True)
    plot = Plot("Best score against the number of trials", ruler, score_ruler(shown, objective.mode))
    plot.frame("trials of each option")
    for option, points in lines:
        around = [(n, best) for n, best, _ in points] + [(n, unlucky) for n, _, unlucky in reversed(points)]
        plot.area(around, f"band {style(option)}")
        plot.line(around[: len(points)], f"lead {style(option)}")
    return plot


def by_parameter(findings: Findings, verdict: Verdict) -> list[Plot]:
    """The score against the main parameters. Those of one name in several branches share a chart."""
    config, alike = findings.record.config, defaultdict[str, list[Dimension]](list)
    for dimension in charts.by_importance(findings):
        if not dimension.options and config.compared and dimension.node is not config.compared.node:
            alike[dimension.node.path].append(dimension)
    trials = [trial for option in verdict.options for trial in option.ranked]
    # Scores of stopped trials would squeeze those that count into a line.
    finished = [trial for trial in trials if trial.status == "completed"] or trials
    scores = [trial.score for trial in finished if trial.score is not None]
    plots = []
    for path, dimensions in [*alike.items()][:_MOST_PANELS]:
        rulers = [*map(charts.ruler_for, dimensions)]
        ruler = Ruler(
            min(one.low for one in rulers), max(one.high for one in rulers), all(one.log for one in rulers)
        )
        plot = Plot(path, ruler, score_ruler(scores, config.mode), height=240)
        plots.append(plot.frame("log scale" * ruler.log))
        values = {number: value for one in dimensions for number, value in one.values.items()}
        for option in verdict.options:
            for trial in option.ranked:
                if trial.number in values and trial.score is not None:
                    kind = style(option) + " early" * (trial.status != "completed")
                    plot.line([(values[trial.number], trial.score)], kind, trial.number)
    return plots


def by_size(findings: Findings, verdict: Verdict) -> list[Plot]:
    """Each parameter's best value against the size: the best trial's, and the fitted one."""
    bests = (
        sorted((option.value, option.best.number) for option in verdict.options if option.best)
        if findings.trends
        else []
    )
    plots = []
    for trend in findings.trends[:_MOST_PANELS] if len(bests) > 1 else ():
        scale, sizes = trend.scale, Ruler(bests[0][0] / 1.2, bests[-1][0] * 1.2, log=True)
        plot = Plot(scale.dimension.label, sizes, Ruler(*scale.ends, log=scale.is_log), height=240)
        plots.append(plot.frame(f"{findings.record.config.compare}, log scale"))
        fitted = (
            [] if trend.draws is None else [(size, trend.at(place)) for place, size in enumerate(trend.sizes)]
        )
        for size, one in fitted:
            plot.marks.append(Mark(f"M{plot.across(size)} {plot.up(one.low)}V{plot.up(one.high)}", "lead"))
        plot.line([(size, one.value) for size, one in fitted], "lead")
        for size, number in bests:
            if number in scale.dimension.values:
                plot.line([(size, scale.value_in(number))], "completed", number)
    return plots
