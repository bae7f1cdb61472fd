"""The plan, one line for each event, and the ending: all plain text made from the record."""

import shlex
from collections import Counter
from collections.abc import Mapping

from tune.analysis.choice import chosen_checkpoint, chosen_trial
from tune.analysis.extrapolation import FEWEST_SIZES
from tune.analysis.findings import Findings
from tune.config.sweep_config import short_name
from tune.reporting import formatting, options, script_results, sentences, table
from tune.reporting.formatting import describe_loss, resume_command, retrained
from tune.search.outcome import by_cause
from tune.search.proposer import planned_trials, total_trials
from tune.search.stop_reasons import no_winner
from tune.storage.checkpoints import trial_of
from tune.storage.events import Ended, Event, Launched, Trained
from tune.storage.explanations import why, why_stopped
from tune.storage.frozen import needed_by
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState
from tune.system.invocation import command_words
from tune.system.redaction import redact_uri
from tune.tracking import leaderboard
from tune.tracking.address import is_server

_MOST_CAUSES, _MOST_OF_THE_FRONT = 3, 24
# They have a cause, but are normal results of a search.
_NORMAL = ("diverged", "rejected")
_TRACEBACK_LINES = 12


def plan(record: Record, resumed: bool, watch: str = "") -> list[str]:
    """`watch` is the command that shows the sweep in a browser, if not the usual one."""
    config, state, planned = record.config, record.state, planned_trials(record.config)
    epochs = formatting.count(config.epochs, "epoch")
    if record.header.kind == "single":
        params = formatting.settings(config.params.fixed())
        lines = [f"Training {config.name} for {epochs}", f"  Params   {params}"]
    else:
        trials = "trials" if planned is None else formatting.count(planned, "trial")
        searched = ", ".join(dict.fromkeys(axis.path for axis in config.params.axes)) or "nothing"
        rungs = ", ".join(map(str, config.rungs))
        stopping = (
            f"1 in {config.asha.factor} goes on after epoch {rungs}" if config.asha and rungs else "off"
        )
        if config.pauses_at_rungs:
            stopping += "; the others may be promoted later"
        if config.checks_itself:
            stopping += "; some slow starters go on as a check"
        lines = [
            f"Sweep {config.name}: {trials} of up to {epochs}, for {formatting.goal(config)}",
            f"  Search   {short_name(config.sampler.type)} over {searched}",
            f"  Stopping {config.scheduler_name}" if config.scheduler else f"  ASHA     {stopping}",
        ]
    lines += [f"  Learns   {line}" for line in formatting.learnt(config, record.history)]
    if config.require:
        lines.append(f"  Require  {'; '.join(config.require)}")
    if (config.repeats or 1) > 1:
        dropping = "; weak ones get fewer" if config.decision_repeats else ""
        lines.append(f"  Repeats  a score is the mean of {config.repeats}{dropping}")
    if config.compared:
        lines.append(
            f"  Compare  the {len(config.compared.options)} options of {config.compare}, each tuned by itself"
        )
    if config.confirm:
        which = "of each option" if config.compare else config.confirm.top
        lines.append(f"  Confirm  the best {which}, on {config.confirm.seeds} fresh seeds")
    if config.audit:
        audited = formatting.count(config.audit.trials, "stopped trial")
        lines.append(f"  Audit    up to {audited}, trained to the end")
    lines.append(f"  Folder   {formatting.path(record.folder.path)}")
    if record.header.kind == "sweep":
        lines.append(f"  Watch    {watch or formatting.ui_command(record)}")
    if planned is not None and config.trials is not None and planned < config.trials:
        only = formatting.count(planned, "configuration")
        lines.append(f"The space has only {only}, so not {config.trials} trials.")
    if resumed:
        lines.append(f"Resuming: {len(state.finished)} finished, {len(state.unfinished)} to carry on.")
    return lines


def of_epoch(record: Record, event: Trained) -> str:
    values = "  ".join(f"{name} {formatting.score(value)}" for name, value in event.values.items())
    trial = "" if record.header.kind == "single" else f"trial {event.number}  "
    trial += f"repeat {event.repeat}  " * (record.state.objective.repeats > 1)
    last = record.state.trials[event.number].max_epochs
    return f"{trial}epoch {event.epoch}/{last}  {values}  {event.seconds:.1f}s"


def of_end(record: Record, event: Ended) -> str:
    trial, planned = record.state.trials[event.number], total_trials(record)
    done = record.state.done
    is_repeat = event.status == "completed" and not trial.finished
    verb = "waits" if trial.status == "waiting" else "completed a repeat" if is_repeat else trial.status
    name = f"[{done}{'' if planned is None else f'/{max(planned, done)}'}] trial {trial.number}"
    line = f"{name} {verb}"
    settings = formatting.settings(record.config.params.searched(trial.params))
    if trial.error:
        return f"{line}: {trial.error.splitlines()[0]}" + f"  {settings}" * (trial.status == "rejected")
    lead = "  (best so far)" if trial is record.state.best else ""
    if stopped := why_stopped(trial):
        return f"{name} {stopped[0].lower()}{stopped[1:]}  {settings}{lead}"
    line += f" after {formatting.count(trial.total_epochs, 'epoch')}"
    if trial.status == "infeasible" or not trial.point:
        return f"{line}: {why(trial) or 'no score yet'}  {settings}"
    score = formatting.score(trial.score) + _further(trial)
    return f"{line}: {record.config.metric} {score}  {settings}{lead}"


def _further(trial: TrialState) -> str:
    """What follows a score: its spread, the other objectives and the constrained values."""
    spread = "" if trial.spread is None else f" ± {formatting.difference(trial.spread, trial.score)}"
    values = trial.values | trial.scores
    others = (name for name in trial.objective.names[1:] if name in values)
    return spread + "".join(f", {name} {formatting.measure(values[name])}" for name in others)


def of_values(values: Mapping[str, float]) -> list[str]:
    width = max(map(len, values), default=0)
    return [f"  {name:<{width}}  {formatting.score(value)}" for name, value in values.items()]


def is_news(record: Record, event: Ended) -> bool:
    """That a waiting trial is never promoted is not. Nor is a resume that is given up."""
    trial = record.state.trials[event.number]
    if trial.stop_requested:
        return True
    if event.status == "interrupted" and not event.error and trial.number in record.state.lost_state:
        return False
    return not (event.status == "stopped" and trial.paused_at[-1:] == [trial.decisions[-1].rung])


def is_trouble(event: Event) -> bool:
    return isinstance(event, Ended) and event.error is not None and event.status not in _NORMAL


def ending(
    record: Record, mlflow_uri: str | None, findings: Findings | None = None, model: str | None = None
) -> list[str]:
    state = record.state
    single = record.header.kind == "single"
    chosen = chosen_trial(record)
    lines = [state.reason] if state.reason else []
    if single:
        lines += _single_result(record, chosen) if chosen else []
    else:
        lines += _winner(record, chosen) if chosen else ["No trial has a score that can win."]
        lines += sentences.overruled(state, chosen) + sentences.repeats(state, chosen) + front(record)
        lines += savings(record) + _troubles(record, with_traceback=state.status == "failed" or not chosen)
        lines += of_findings(findings) if findings else []
    places = {}
    own = record.checkpoints(chosen).get("best") if chosen else None
    is_lost = bool(chosen and not (own or (findings and findings.checkpoint)) and record.lost_epochs(chosen))
    lines += retrained(chosen)
    if chosen and is_lost:
        loss = describe_loss(record.folder.trial(chosen.number).checkpoint())
        lines.append(f"{loss} A resume trains it again.")
    if checkpoint := (findings and findings.checkpoint) or own:
        places["Checkpoint"], folder = formatting.path(checkpoint), trial_of(checkpoint)
        if (kept := chosen_checkpoint(record)) and kept.run:
            places["Checkpoint"] += f" (trained on seed {kept.seed}: {formatting.score(kept.run.score)})"
        if folder.adapter.exists():
            places["Adapter"] = formatting.path(folder.adapter)
        elif needed_by(folder):
            places["Checkpoint"] += " (without the frozen weights: tune.read_checkpoint adds them)"
    if chosen and (files := script_results.files(record, chosen)):
        places["Files"] = f"\n{' ' * 12}".join([formatting.path(files[0]), *files[1]])
    if findings and chosen and (by_hand := script_results.by_hand(record, chosen)):
        places["By hand"] = by_hand
    if model:
        places["Model"] = model
    if findings and record.folder.report.exists():
        places["Report"] = formatting.path(record.folder.report)
    page = leaderboard.page_of(record)
    if (page and mlflow_uri) or (findings and not single):
        places["Browse"] = formatting.ui_command(record)
    if page and mlflow_uri and is_server(mlflow_uri):
        places["In MLflow"] = f"{redact_uri(mlflow_uri).rstrip('/')}/{page}"
    if (((findings and findings.owed) or is_lost) and state.status != "running") or _is_cut_short(record):
        places["Resume"] = resume_command(record)
    return lines + [f"{label:<11} {place}" for label, place in places.items()]


def _is_cut_short(record: Record) -> bool:
    """Whether a resume would have something to do."""
    state = record.state
    if state.status not in ("interrupted", "failed"):
        return False
    if record.header.kind == "single":
        return all(trial.status not in ("rejected", "infeasible") for trial in state.trials)
    return bool(state.unfinished or not state.trials or state.reason not in (None, no_winner(state).reason))


def _winner(record: Record, best: TrialState) -> list[str]:
    config, baseline = record.config, record.state.baseline
    line = f"Best of {len(record.state.trials)}: trial {best.number}, {result(record, best)}"
    if baseline is best:
        line += " (your defaults)"
    elif baseline is not None:
        whole = baseline.status == "completed"
        line += f" (your defaults: {formatting.score(baseline.score) if whole else baseline.status})"
    searched = config.params.searched(best.params)
    width = max(map(len, searched), default=0)
    return [line, *(f"  {path:<{width}}  {formatting.value(value, 80)}" for path, value in searched.items())]


def front(record: Record) -> list[str]:
    state, config = record.state, record.config
    if not (config.other_objectives and (trials := state.front)):
        return []
    has_checkpoints = any(record.checkpoints(trial) for trial in trials)
    rows = [["trial", config.metric, *table.further_headings(state), "epochs", ""]]
    for trial in trials[:_MOST_OF_THE_FRONT]:
        cells = [str(trial.number), *table.score_texts(trial), f"{trial.epoch}/{trial.max_epochs}"]
        settings = formatting.settings(config.params.searched(trial.params))
        lacking = "  (no checkpoint)" * (has_checkpoints and not record.checkpoints(trial))
        rows.append([*cells, settings + lacking])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    lines = [f"  {'  '.join(map(str.rjust, row, widths))}  {row[-1]}".rstrip() for row in rows]
    more = [f"  and {len(trials) - _MOST_OF_THE_FRONT} more, in trials.csv"] * (len(trials) >= len(rows))
    return [f"The front, {formatting.count(len(trials), 'trial')} that no other beats:", *lines, *more]


def _single_result(record: Record, trial: TrialState) -> list[str]:
    line = f"{trial.status.capitalize()} after {formatting.count(len(trial.epochs), 'epoch')}"
    if trial.error:
        return [f"{line}: {trial.error}"]
    return [line if trial.score is None else f"{line}: {result(record, trial)}"]


def result(record: Record, trial: TrialState) -> str:
    window = record.config.score.window
    mean = f", as the mean of the last {window}" if window > 1 else ""
    when = f"over {trial.repeats_done} repeats" if trial.repeats_done > 1 else f"at epoch {trial.best_epoch}"
    return f"{record.config.metric} {formatting.score(trial.score)}{_further(trial)} {when}{mean}"


def savings(record: Record) -> list[str]:
    trials = record.state.trials
    counts, sentences = Counter(str(trial.status) for trial in trials), []
    by_hand = sum(trial.was_stopped and trial.stop_requested for trial in trials)
    if stopped := [trial for trial in trials if trial.was_stopped and not trial.stop_requested]:
        repeats = record.state.objective.repeats
        # A command may end before `epochs` does, and may have trained on until its stop reached it.
        whole = [trial for trial in trials if trial.status == "completed"]
        is_short = record.config.command and whole and all(trial.epoch < trial.max_epochs for trial in whole)
        longest = max(trial.epoch for trial in whole) if is_short else record.config.epochs
        lengths = {trial.number: min(trial.max_epochs, longest) * repeats for trial in trials}
        saved = sum(max(0, lengths[trial.number] - trial.total_epochs - trial.unscored) for trial in stopped)
        stopper = record.config.scheduler_name.replace("median", "The median rule")
        saving = f" and saved {saved / sum(lengths.values()):.0%} of the epochs"
        sentences.append(
            f"{stopper[0].upper()}{stopper[1:]} stopped {formatting.count(len(stopped), 'trial')}"
            f"{saving if saved or not record.config.command else ', but too late to save any training'}."
        )
    sentences += [f"{by_hand} stopped by tune.steer."] * bool(by_hand)
    others = ("infeasible", "rejected", "diverged", "failed", "interrupted", "running", "waiting")
    sentences += [f"{counts[status]} {status}." for status in others if counts[status]]
    return [" ".join(sentences)] if sentences else []


def _troubles(record: Record, with_traceback: bool) -> list[str]:
    """The normal results of a search are explained only when there is no winner."""
    trials = [trial for trial in record.state.trials if trial.status not in _NORMAL or not record.state.best]
    lines = []
    for index, (trial, count) in enumerate(by_cause(trials)[:_MOST_CAUSES]):
        lines.append(f"  {formatting.count(count, 'trial')}: {trial.error}")
        if with_traceback and trial.traceback and index == 0:
            lines += [f"    {line}" for line in trial.traceback.splitlines()[-_TRACEBACK_LINES:]]
        lines.append(f"    See {formatting.path(record.folder_of(trial).log)}")
    return lines


def of_findings(findings: Findings, most_advice: int | None = 3) -> list[str]:
    record, lines = findings.record, []
    # Advice on a sweep that was cut short would push the way to resume it out of sight.
    if record.state.status in ("completed", "running"):
        lines += sentences.on_the_search(findings) + sentences.advice(findings)[:most_advice]
    if findings.audit:
        first, second = sentences.audit(findings, findings.audit)
        lines += [first, f"  {second}"]
    if verdict := findings.verdict:
        lines += [
            *formatting.aligned(options.rows(findings, verdict)),
            *options.conclusion(findings, verdict),
        ]
        if findings.trends and len(verdict.options) >= FEWEST_SIZES:
            words = [
                *command_words("report"),
                f"sweep={formatting.path(record.folder.path)}",
                "extrapolate=SIZE",
            ]
            lines.append(f"For the settings at another size: {shlex.join(words)}")
        lines += sentences.test(findings)
    elif confirmed := findings.confirmation:
        names = [sentences.name(finalist.trial) for finalist in confirmed.finalists]
        lines.append(f"On {confirmed.seeds} fresh seeds, {record.config.metric} (mean ± standard deviation):")
        for name, finalist in zip(names, confirmed.finalists, strict=True):
            lines.append(f"  {name:<{max(map(len, names))}}  {sentences.mean_and_spread(finalist)}")
        first, *reasons = sentences.verdict(confirmed)
        lines += [first, *(f"  {line}" for line in reasons + sentences.test(findings))]
    return lines + sentences.pending(findings)


def of_rerun(reruns: Reruns, event: Event) -> str | None:
    if isinstance(event, Launched):
        return "The search is over. Some of its trials are now trained again, to the end."
    if not isinstance(event, Ended):
        return None
    run = reruns.state.trials[event.number]
    if event.status == "completed" and not run.finished:
        return None  # it has more repeats
    what = f"[{run.origin}] trial {run.retry_of}" + (f", seed {run.seed}" if run.origin == "confirm" else "")
    if run.error:
        return f"{what} {run.status}: {run.error.splitlines()[0]}"
    if run.origin == "test" or run.score is None:
        return f"{what} {run.status}"
    return f"{what}: {reruns.config.metric} {formatting.score(run.score)}"
