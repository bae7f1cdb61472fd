"""Turns the findings into sentences, which the terminal, the report and MLflow all share."""

from collections import Counter
from statistics import fmean

from tune.analysis.advice import NOISY_FIT, Crowded, Diverging, Idle
from tune.analysis.audit import Audit
from tune.analysis.confirmation import Confirmation, Finalist, Lead
from tune.analysis.findings import Findings
from tune.analysis.importance import Importance, trials_needed
from tune.protocol.messages import fixed_seed_warning
from tune.reporting import formatting
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_MOST_NAMED = 4
_HELPFUL = 0.3


def name(trial: TrialState) -> str:
    return "your defaults" if trial.origin == "defaults" else f"trial {trial.number}"


def gain(findings: Findings) -> str | None:
    best, baseline = findings.record.state.best, findings.record.state.baseline
    if best is None or best.score is None or baseline is None:
        return None
    if best is baseline:
        return "No trial beat your defaults."
    if baseline.status != "completed" or baseline.score is None:
        return f"The trial with your defaults has no final score to compare with ({baseline.status})."
    if best.score == baseline.score:
        return "That is level with your defaults."
    difference = formatting.difference(abs(best.score - baseline.score), best.score)
    return f"That is {difference} better than your defaults, which scored {formatting.score(baseline.score)}."


def repeats(state: SweepState) -> list[str]:
    """What the spread of the repeats says about the winner's lead."""
    best, rest = state.best, state.leaders(2)[1:]
    if best is None or best.spread is None or best.score is None:
        return []
    if not any(trial.spread for trial in state.ranked):
        return ["Warning: each trial's repeats scored alike. Does it use trial.seed or trial.repeat?"]
    if not rest or rest[0].score is None or state.objective.others:
        return []
    pairs = zip(best.repeat_scores, rest[0].repeat_scores, strict=True)
    ahead = sum(state.objective.cost(own) < state.objective.cost(other) for own, other in pairs)
    lead = formatting.difference(abs(best.score - rest[0].score), best.score)
    return [f"It leads {name(rest[0])} by {lead}, and is ahead in {ahead} of {best.repeats_done} repeats."]


def learning(findings: Findings) -> list[str]:
    if (learnt := findings.learning) is None:
        return []
    several = len(findings.record.history.sweeps) > 1
    whose = "The earlier sweeps" if several else "The earlier sweep"
    figures = ", ".join(f"{correlation:.2f}" for correlation in learnt.correlations)
    how = f"{'their' if several else 'its'} predictions and the first results correlate by {figures}"
    if not figures:
        said = f"Too few trials to tell whether {whose.lower()} helped."
    elif max(learnt.correlations) >= _HELPFUL:
        said = f"{whose} helped: {how}."
    else:
        said = f"{whose} did not help{'' if learnt.followed else ', and had no say in the end'}: {how}."
    if learnt.best is None:
        return [said]
    trial, place = learnt.best
    return [f"{said} Of the trials taken from there, {name(trial)} is the best, in place {place}."]


def advice(findings: Findings) -> list[str]:
    effects, sentences = findings.importance, []
    for item in findings.advice:
        if isinstance(item, Crowded):
            sentences.append(_crowded(item))
        elif isinstance(item, Diverging):
            sentences.append(_diverging(item))
    if effects is None and findings.dimensions and findings.normalized_ranks:
        have = len(findings.normalized_ranks)
        need = trials_needed(findings.dimensions, findings.normalized_ranks)
        sentences.append(f"Too few trials to tell what mattered: {have}, and it takes about {need}.")
    elif effects is not None and effects.fit < NOISY_FIT:
        sentences.append(
            "No parameter clearly explains the scores: noise may outweigh them, or trials are few."
        )
    elif effects is not None and (rest := _importance_summary(findings, effects)):
        sentences.append(rest)
    return sentences


def _importance_summary(findings: Findings, effects: Importance) -> str:
    config, most = findings.record.config, f"{next(iter(effects.shares)).label} mattered most"
    if config.other_objectives:
        return f"{most} for {config.metric}." * (len(effects.shares) > 1)
    parts = [f"{most}."] if len(effects.shares) > 1 else []
    if idle := [item.dimension.label for item in findings.advice if isinstance(item, Idle)]:
        idle[_MOST_NAMED:] = [f"{len(idle) - _MOST_NAMED} more"] if len(idle) > _MOST_NAMED else []
        parts.append(f"{_listed(idle)} made no difference that shows.")
    ranges = any(not dimension.options for dimension in findings.dimensions)
    if ranges and not any(isinstance(item, Crowded) for item in findings.advice):
        parts.append("No range looks too narrow.")
    return " ".join(parts)


def _crowded(item: Crowded) -> str:
    side, bound = "upper" if item.high else "lower", formatting.value(item.dimension.bound(item.high))
    fact = f"The best trials crowd the {side} bound of {item.dimension.label} ({bound})."
    if not item.wider:
        return fact
    return f"{fact} Try {formatting.value(item.wider[0])} to {formatting.value(item.wider[1])}."


def _diverging(item: Diverging) -> str:
    label, options = item.dimension.label, item.dimension.options
    if options:
        return f"All {item.trials} trials with {label} {formatting.value(options[int(item.start)])} diverged."
    side = "more" if item.high else "less"
    return f"All {item.trials} trials with {label} of {formatting.value(item.start)} or {side} diverged."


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
    return sentences + [_lead(lead) for lead in confirmed.leads]


def _lead(lead: Lead) -> str:
    size, noise = (formatting.difference(value, lead.over.mean) for value in (lead.size, lead.noise))
    against = "larger than" if lead.clear else "within"
    return f"Its lead of {size} over {name(lead.over.trial)} is {against} the noise ({noise})."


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
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
