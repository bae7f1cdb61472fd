"""All the answers for one sweep, worked out once for the terminal, the report and MLflow."""

from dataclasses import dataclass
from pathlib import Path

from tune.answers.advice import Advice, advise
from tune.answers.audit import Audit, audit
from tune.answers.confirmation import Confirmation, confirmation
from tune.answers.decision import chosen_checkpoint, chosen_trial, owed, wanted_for_test
from tune.answers.dimensions import Dimension, dimensions
from tune.answers.importance import Importance, importance
from tune.answers.merit import merits
from tune.record.record import Record
from tune.record.reruns import Reruns
from tune.record.state import TrialState


@dataclass(frozen=True)
class Findings:
    record: Record
    dimensions: list[Dimension]
    merits: dict[int, float]
    importance: Importance | None
    advice: list[Advice]
    confirmation: Confirmation | None
    audit: Audit | None
    # The configuration to use, and a checkpoint of it.
    choice: TrialState | None
    checkpoint: Path | None
    # The run that scored that checkpoint on the test set.
    test: TrialState | None
    # How many runs of the confirmation and the audit have yet to end.
    owed: int


def findings_of(record: Record) -> Findings:
    space, state, reruns = record.space, record.state, Reruns(record)
    searched, ranking = dimensions(space.params, state.trials), merits(state)
    effects, kept = importance(searched, ranking), chosen_checkpoint(record, reruns)
    return Findings(
        record,
        searched,
        ranking,
        effects,
        advise(state, searched, ranking, effects),
        confirmation(space, state, reruns.ended()),
        audit(space, state, reruns.ended()),
        choice=chosen_trial(record, reruns),
        checkpoint=kept and kept.path,
        test=next(map(reruns.ended().get, wanted_for_test(record, reruns)), None),
        owed=len(owed(record, reruns)),
    )
