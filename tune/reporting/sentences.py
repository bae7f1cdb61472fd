"""Turns the findings into sentences, which the terminal, the report and MLflow all share."""

from collections import Counter
from statistics import fmean

from tune.analysis.advice import NOISY_FIT, Broken, Crowded, Idle, NearBound, Unread
from tune.analysis.audit import Audit
from tune.analysis.confirmation import Confirmation, Finalist, Lead
from tune.analysis.findings import Findings
from tune.analysis.importance import Importance, trials_needed
from tune.protocol.messages import fixed_seed_warning
from tune.reporting import formatting
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_MOST_NAMED = 4
_HELPFUL = 0.45
# One parameter is named alone only if it explains so many times as much as the next.
_CLEAR_LEAD = 1.5


def name(trial: TrialState) -> str:
    return "your defaults" if trial.origin == "defaults" else f"trial {trial.number}"


def gain(findings: Findings) -> str | None:
    best, baseline = findings.choice, findings.record.state.baseline
    if best is None or best.score is None or baseline is None:
        return None
    if best is baseline:
        return (
            f"No trial beat your defaults{'' if best is findings.record.state.best else ' on fresh seeds'}."
        )
    if baseline.status != "completed" or baseline.score is None:
        return f"The trial with your defaults has no final score to compare with ({baseline.status})."
    if best.score == baseline.score:
        return "That is level with your defaults."
    difference = formatting.difference(abs(best.score - baseline.score), best.score)
    cost = best.objective.cost
    how = "better" if cost(best.score) < cost(baseline.score) else "worse"
    return f"That is {difference} {how} than your defaults, which scored {formatting.score(baseline.score)}."


def overruled(state: SweepState, chosen: TrialState | None) -> list[str]:
    if state.best is None or chosen is state.best:
        return []
    led = f"{name(state.best)} led with {formatting.score(state.best.score)}"
    return [f"It did best on fresh seeds. In the search, {led}."]


def repeats(state: SweepState, chosen: TrialState | None) -> list[str]:
    """What the spread of the repeats says about the winner's lead."""
    best, rest = state.best, state.leaders(2)[1:]
    if best is None or best is not chosen or best.spread is None or best.score is None:
        return []
    if not any(trial.spread for trial in state.ranked):
        return ["Warning: each trial's repeats scored alike. Does it use trial.seed or trial.repeat?"]
    if not rest or rest[0].score is None or state.objective.others:
        return []
    pairs = zip(best.repeat_scores, rest[0].repeat_scores, strict=True)
    ahead = sum(state.objective.cost(own) < state.objective.cost(other) for own, other in pairs)
    lead = formatting.difference(abs(best.score - rest[0].score), best.score)
    return [f"It leads {name(rest[0])} by {lead}, and is ahead in {ahead} of {best.repeats_done} repeats."]


def on_the_search(findings: Findings) -> list[str]:
    return stopping(findings) + luck(findings) + learning(findings)


def stopping(findings: Findings) -> list[str]:
    """What became of the trials that ASHA trained on although they were behind."""
    config, early = findings.record.config, findings.early_results
    if not (
        config.checks_itself and (early.checked or any(t.was_stopped for t in findings.record.state.finished))
    ):
        return []
    if early.verdict == "unknown":
        return ["Too few trials finished to tell whether early results predict well."]
    found = (
        f"of {formatting.count(early.checked, 'slow starter')} trained on, {early.ahead or 'none'} caught up"
    )
    if early.verdict == "misled":
        return [f"Early results misled, so stopping was eased: {found}."]
    return [f"Early results predicted well: {found}."]


def luck(findings: Findings) -> list[str]:
    if (lucky := findings.luck) is None:
        return []
    noise, around = formatting.difference(lucky.noise, lucky.around), formatting.score(lucky.around)
    return [
        f"The best epoch is largely luck: the curves jump by about {noise}, and the leader has {around} just "
        f"around it. For a steadier score, write score: {{mean_of_last: {lucky.window}}}"
    ]


def learning(findings: Findings) -> list[str]:
    if (learnt := findings.learning) is None:
        return []
    whose = "The earlier sweeps" if len(findings.record.history.sweeps) > 1 else "The earlier sweep"
    figures = ", ".join(f"{correlation:.2f}" for correlation in learnt.correlations)
    if not figures:
        said = (
            f"It takes more new trials than {learnt.new_trials} to tell how well {whose.lower()} predicted."
        )
    else:
        how = "well" if max(learnt.correlations) >= _HELPFUL else "poorly"
        said = f"{whose} predicted the {learnt.new_trials} new trials {how} (correlation {figures})"
        said += "." if learnt.followed else ", and had no say in the end."
    if learnt.best is None:
        return [said]
    trial, place = learnt.best
    return [f"{said} Of the settings copied from there, {name(trial)} did best here, in place {place}."]


def advice(findings: Findings) -> list[str]:
    found, sentences = findings.advice, []
    if unread := [item.dimension.label for item in found.items if isinstance(item, Unread)]:
        sentences.append(f"The loop never reads {_listed(unread)}.")
    sentences += [_crowded(item) for item in found.items if isinstance(item, Crowded)]
    sentences += [_broken(item) for item in found.items if isinstance(item, Broken)]
    if near := [f"the {_bound(item)}" for item in found.items if isinstance(item, NearBound)]:
        best = findings.record.state.best
        whose = "" if best is None or best is findings.choice else f" of the search, {name(best)},"
        sentences.append(f"The best score{whose} lies near {_listed(near)}.")
    effects, read = found.importance, [one for one in findings.dimensions if one.label not in unread]
    if effects is None and read and found.ranks:
        few = "Too few trials finished" if found.basis == "finished" else "Too few trials"
        need = trials_needed(read, found.ranks)
        sentences.append(f"{few} to tell what mattered: {len(found.ranks)}, and it takes about {need}.")
    elif effects is not None and effects.fit < NOISY_FIT:
        sentences.append(
            "No parameter clearly explains the scores: noise may outweigh them, or trials are few."
        )
    elif effects is not None and (rest := _importance_summary(findings, effects)):
        sentences.append(rest)
    return sentences


def most_important(effects: Importance | None) -> list[str]:
    """One parameter, or those that are about level at the top."""
    if effects is None or effects.fit < NOISY_FIT:
        return []
    most = max(effects.shares.values())
    return [dimension.label for dimension, share in effects.shares.items() if share * _CLEAR_LEAD >= most]


def _importance_summary(findings: Findings, effects: Importance) -> str:
    config, found, parts = findings.record.config, findings.advice, []
    most, among_good = most_important(effects), most_important(found.among_good)
    if len(most) < len(effects.shares):
        said = f"{_listed(most)} mattered most" + f" for {config.metric}" * bool(config.other_objectives)
        if found.basis == "early":
            said += " in the first epochs, which may not last"
        elif among_good and not {*most} & {*among_good}:
            said += f" overall, and {_listed(among_good)} among the good trials"
        parts.append(f"{said}.")
    if idle := [item.dimension.label for item in found.items if isinstance(item, Idle)]:
        parts.append(f"{_listed(idle)} made no difference that shows.")
    return " ".join(parts + ["No range looks too narrow."] * found.has_room)


def _bound(item: Crowded | NearBound) -> str:
    side, bound = "upper" if item.high else "lower", formatting.value(item.dimension.bound(item.high))
    return f"{side} bound of {item.dimension.label} ({bound})"


def _crowded(item: Crowded) -> str:
    fact = f"The best trials crowd the {_bound(item)}."
    if not item.wider:
        return fact
    return f"{fact} Try {formatting.value(item.wider[0])} to {formatting.value(item.wider[1])}."


def _broken(item: Broken) -> str:
    label, options = item.dimension.label, item.dimension.options
    if options:
        return (
            f"All {item.trials} trials with {label} {formatting.value(options[int(item.start)])} {item.how}."
        )
    side = "more" if item.high else "less"
    return f"All {item.trials} trials with {label} of {formatting.value(item.start)} or {side} {item.how}."


def mean_and_spread(finalist: Finalist) -> str:
    lost = Counter(run.status for run in finalist.runs if run.score is None)
    parts = [] if finalist.mean is None else [formatting.score(finalist.mean)]
    if finalist.spread is not None:
        parts[0] += f" ± {formatting.difference(finalist.spread, finalist.mean)}"
    scored = [run.scores for run in finalist.runs if run.score is not None]
    for other in finalist.trial.objective.others if scored else ():
        parts.append(f"{other} {formatting.measure(fmean(scores[other] for scores in scored))}")
    parts += [f"{formatting.count(count, 'seed')} {status}" for status, count in lost.items()]
    return ", ".join(parts)


def verdict(confirmed: Confirmation) -> list[str]:
    if confirmed.choice is None:
        return ["No finalist trained on every seed, so none is confirmed."]
    sentences = [f"Use {name(confirmed.choice.trial)}."]
    if confirmed.fixed_seeds:
        return [*sentences, f"Warning: the noise is unknown. {fixed_seed_warning(confirmed.fixed_seeds)}"]
    if confirmed.identical:
        fix = "If the trainable sets a seed of its own, use trial.seed there."
        return [*sentences, f"Warning: the seeds gave identical curves, so the noise is unknown. {fix}"]
    # The verdict on compared options allows for the luck of their searches too.
    option = confirmed.choice.trial.option
    whose = "Their" if confirmed.choice.trial.origin == "defaults" else "Its"
    leads = (lead for lead in confirmed.leads if lead.over.trial.option in (None, option))
    return sentences + [f"{whose} {_lead(lead)}" for lead in leads]


def _lead(lead: Lead) -> str:
    size, noise = (formatting.difference(value, lead.over.mean) for value in (lead.size, lead.noise))
    against = "larger than" if lead.clear else "within"
    return f"lead of {size} over {name(lead.over.trial)} is {against} the noise ({noise})."


def test(findings: Findings) -> list[str]:
    run = findings.test
    if run is None:
        return []
    if not run.epochs:
        return [f"The test set could not be scored: {run.error}"]
    if not (values := run.epochs[0].values).keys() - run.objective.names[1:]:
        return ["There is no test score: the trainable reports nothing under `if trial.evaluating:`."]
    # Show only the names that the search has not already reported.
    seen = {key for done in findings.record.state.trials[run.retry_of or 0].epochs for key in done.values}
    values = {key: value for key, value in values.items() if key not in seen} or values
    scores = ", ".join(f"{key} {formatting.score(value)}" for key, value in values.items())
    return [f"Its checkpoint, evaluated once: {scores}."]


def audit(findings: Findings, audited: Audit) -> list[str]:
    config = findings.record.config
    first = f"Audit: of {formatting.count(len(audited.pairs), 'stopped trial')}"
    outcome = "would be on the front" if config.other_objectives else "beat the winner"
    first += f" trained to the end, {len(audited.missed) or 'none'} {outcome}"
    if audited.missed:
        trial, run = audited.missed[0]
        first += f" (trial {trial.number}: {formatting.score(run.score)})"
    elif 0 < len(audited.places) < audited.stopped:
        tried = " to ".join(map(str, dict.fromkeys([audited.places[0], audited.places[-1]])))
        first += f". Of the {audited.stopped} stopped, that is a sample from place {tried}"
    if audited.grace is None or not audited.agreement:
        return [f"{first}.", f"Too few whole curves to suggest a grace: {audited.curves}."]
    present = config.asha.grace if config.asha else 1
    epoch = min((epoch for epoch in audited.agreement if epoch >= present), default=max(audited.agreement))
    second = f"Ranks at epoch {epoch} and at the end correlate by {audited.agreement[epoch]:.2f}."
    if audited.grace >= config.epochs:
        return [f"{first}.", f"{second} No epoch is safe to stop at: use asha: false."]
    return [f"{first}.", f"{second} {'Keep' if audited.grace == present else 'Use'} grace: {audited.grace}."]


def pending(findings: Findings) -> list[str]:
    if not findings.owed or findings.record.state.status == "running":
        return []
    return [f"To confirm or audit the sweep, {formatting.count(findings.owed, 'more run')} must end."]


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
