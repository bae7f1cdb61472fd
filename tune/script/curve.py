"""Turns what was read from a command into its epochs. Pure, but for the list of evaluations that it keeps."""

import json
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice, pairwise
from typing import NamedTuple

from tune.errors import CommandError, did_you_mean
from tune.protocol.job import Command
from tune.protocol.messages import Warned
from tune.scoring.objective import Objective
from tune.script.parsing import AmbiguousMetric, Place, Reading, splits_in
from tune.script.timeline import Mark
from tune.storage.script_files import Evaluated

# Of names that the space does not use: how many one evaluation may have, and all together.
_NAMES_AT_ONCE, _NAMES, _REMEMBERED = 100, 300, 1000
_UNTRAINED = re.compile(r"(?:\b|_)(?:step|iter|iteration)\W{1,4}0(?![\d.])", re.IGNORECASE)
_STEP, _STEPS_TO_JUDGE = re.compile(r"steps?$"), 8
_SAVING = re.compile(r"(?i)sav|best|improv|checkpoint")
_LAST_WORDS = {"final", "last", "test", "done", "finished"}


@dataclass
class Evaluation:
    """A value of the metric, and the other values that came with it."""

    values: dict[str, float]
    step: float | None = None
    counter: float | None = None
    words: tuple[str, ...] = ()
    # The line that each value was read from. It is not kept for a resume.
    lines: dict[str, str] = field(default_factory=dict)

    def as_line(self) -> str:
        return json.dumps([self.values, self.step, self.counter, self.words]) + "\n"


class Epoch(NamedTuple):
    """An epoch that is complete. The number 0 stands for an evaluation before any training."""

    number: int
    values: dict[str, float]
    # The position of its last evaluation, and where that was read.
    position: int | None = None
    lines: dict[str, str] | None = None


@dataclass(frozen=True)
class Earlier:
    """What the attempts before a resumed one have left."""

    # Gives the lines of `Evaluation.as_line`, from the first on.
    lines: Callable[[], Iterator[str]]
    # How many evaluations came before the checkpoint, to judge by when it was written.
    count: int

    def __iter__(self) -> Iterator[Evaluation]:
        return (Evaluation(*json.loads(line)) for line in self.lines() if line.endswith("\n"))


# An `Evaluation` is to be kept for a resume.
Event = Mark | Evaluation | Epoch | Warned


class Curve:
    """Is given each reading in turn. It yields a `Mark` as soon as it sees the metric, and epochs later."""

    def __init__(self, objective: Objective, command: Command, earlier: Earlier | None = None) -> None:
        self._metric, self._wanted, self._command = objective.metric, objective.names, command
        self._earlier, self._epochs = earlier, _Epochs(objective, command)
        scored = (one for one in islice(earlier or (), command.skip, None) if one.values)
        self._kinds = _Kinds(self._metric, command, next((tuple(one.words) for one in scored), None))
        self._next, self._names = Evaluation({}), set[str]()
        self._step: float | None = None
        self._counter: tuple[str, float] | None = None
        # The steps of the latest evaluations.
        self._steps: deque[float] = deque(maxlen=_STEPS_TO_JUDGE)
        # An evaluation waits for the objectives and constraints that a script prints after the metric.
        # The first one shows which those are: it waits for all that it lacks, until the next one comes.
        self._held: Evaluation | None = None
        self._trailing, self._is_first = {*self._wanted}, True
        self._passed_over = 0
        # The evaluations that this attempt has read itself.
        self.seen = 0

    def read(self, reading: Reading) -> Iterator[Event]:
        """Raises AmbiguousMetric, or CommandError."""
        if (step := self._command.step) and step.name in reading.values:
            self._step = reading.values[step.name]
        reading.counter = self._counter = reading.counter or self._counter
        if self._metric not in reading.values:
            self._collect(reading)
        elif not self._kinds.is_repeat(reading):
            self._counter = None
            yield from self._evaluate(reading)
        if held := self._held:
            for name in (self._trailing - held.values.keys()) & self._next.values.keys():
                held.values[name], held.lines[name] = self._next.values.pop(name), self._next.lines[name]
            if self._trailing <= held.values.keys():
                yield from self._release()

    def close(self) -> Iterator[Event]:
        """For a command that has exited by itself."""
        yield from self._release()
        if self._earlier is not None:  # it had nothing left to train
            yield from self._replay(None)
        yield from self._epochs.close()
        if (
            self._command.step
            and len(self._steps) > 2
            and len({*self._steps}) == 1
            and self.seen == len(self._steps)
        ):
            raise self._no_count(f"was {self._steps[0]:g} at each evaluation")
        if (stray := self._kinds.unexplained) and self._epochs.count < self._epochs.expected:
            yield Warned(
                f"{self._metric} came last on another kind of line, which is not scored: {stray.line[:200]}"
            )

    def _no_count(self, how: str) -> CommandError:
        fix = "step needs a name that counts on through the whole training"
        return CommandError(f"{self._command.step and self._command.step.name} {how}. {fix}", ends_sweep=True)

    def _check_steps(self, reading: Reading, step: float | None) -> Iterator[Warned]:
        """Refuses a step that starts over, and suggests one where evaluations come at uneven steps."""
        if steps := self._command.step:
            if self._steps and (step or 0) < 0.9 * self._steps[-1] < 0.9 * steps.total:
                raise self._no_count(f"went back from {self._steps[-1]:g} to {step:g}")
            self._steps.append(step or 0)
        elif self.seen <= _STEPS_TO_JUDGE and (name := next(filter(_STEP.search, reading.values), None)):
            self._steps.append(reading.values[name])
            strides = {b - a for a, b in pairwise(self._steps)}
            if len(strides) > _STEPS_TO_JUDGE / 2 and min(strides) > 0:
                what = f"{self._metric} comes at uneven values of {name}, so epochs differ between trials."
                yield Warned(f"{what} Write step: {{name: {name}, total: ...}}, and about 10 epochs.")

    def _collect(self, reading: Reading) -> None:
        values, lines = self._next.values, self._next.lines
        self._next.counter = reading.counter[1] if reading.counter else self._next.counter
        others = [name for name in reading.values if name not in self._wanted][:_NAMES_AT_ONCE]
        for name in [*reading.values.keys() & self._wanted, *others]:
            values.pop(name, None)
            values[name], lines[name] = reading.values[name], reading.line.strip()[:1000]
        # The newest stay, so that settings which a script prints first make way for its metrics.
        for name in [name for name in values if name not in self._wanted][:-_NAMES_AT_ONCE]:
            del values[name], lines[name]

    def _evaluate(self, reading: Reading) -> Iterator[Event]:
        step = reading.step if self._step is None else self._step
        if self._command.step and step is None:
            name = self._command.step.name
            hint = did_you_mean(name, [*reading.values, *self._next.values]) or " Give read a pattern for it."
            raise CommandError(
                f"{self._metric} came with no {name}, which step names.{hint}", ends_sweep=True
            )
        count = self._epochs.count + bool(self._held)
        is_untrained = self._epochs.epoch_of(count, step) == 0
        if self._earlier is not None:
            is_untrained = self._is_untrained_again(reading, step)
        if not is_untrained and not self._kinds.counts(reading):
            return
        self._collect(reading)
        new, self._next = self._next, Evaluation({})
        if is_untrained and self._earlier is not None:
            return
        self._names |= {
            *islice((name for name in new.values if name not in self._names), _NAMES - len(self._names))
        }
        new.values = {k: v for k, v in new.values.items() if k in self._names or k in self._wanted}
        new.step, new.words, self.seen = step, reading.words, self.seen + 1
        yield from self._check_steps(reading, step)
        yield from self._release()
        if self._earlier is not None:
            yield from self._replay(new)
        elif count == 0 and not (is_untrained or self._command.step) and _UNTRAINED.search(reading.line):
            what = f"The first {self._metric} is printed at step 0, and counts as epoch 1."
            yield Warned(f"{what} If the model is untrained there, write skip_evaluations: 1")
        if evaluated := self._epochs.place(new):
            yield Mark(evaluated, reading.time, reading.is_timely)
        self._held = new
        if self._is_first:
            self._trailing -= new.values.keys()

    def _release(self) -> Iterator[Event]:
        held, self._held = self._held, None
        if held:
            if self._is_first:
                self._trailing, self._is_first = self._trailing & held.values.keys(), False
            yield held
            yield from self._epochs.add(held)

    def _is_untrained_again(self, reading: Reading, step: float | None) -> bool:
        """Whether a resumed command begins with an evaluation that a new one would have skipped."""
        skipped = [*islice(self._earlier or (), self._command.skip)]
        if step is not None and self._command.step:
            return step <= 0
        if skipped and reading.counter and skipped[-1].counter is not None:
            return reading.counter[1] <= skipped[-1].counter
        self._passed_over += 1
        return self._passed_over <= self._command.skip

    def _replay(self, new: Evaluation | None) -> Iterator[Event]:
        """Counts the earlier evaluations up to where the command goes on. It trains the later ones again."""
        earlier, self._earlier = self._earlier, None
        assert earlier is not None
        if new is None:
            kept: Iterator[Evaluation] = iter(earlier)
        elif self._command.step:
            kept = (one for one in earlier if (one.step or 0) < (new.step or 0))
        else:
            known = [*earlier]
            count = max(self._command.skip, _count_before(new, known, self._metric, earlier.count))
            kept = iter(known[:count] + [Evaluation({}) for _ in range(count - len(known))])
            if count > max(len(known), self._command.skip):
                raise CommandError(f"it was interrupted between a checkpoint and its {self._metric}")
        first = next((one for one in islice(earlier, self._command.skip, None) if one.step != 0), None)
        if new and first and earlier.count > self._command.skip and _starts_over(first, new, self._metric):
            what = "it counts from its start again, so there is no telling where it has gone on"
            raise CommandError(what)
        for one in kept:
            yield one
            yield from self._epochs.add(one)


def _starts_over(first: Evaluation, new: Evaluation, metric: str) -> bool:
    """Whether a resumed command has the count of its first evaluation, but another value."""
    counts = (first.counter, new.counter) if new.step is None else (first.step, new.step)
    return counts[0] is not None and counts[0] == counts[1] and first.values.get(metric) != new.values[metric]


def _count_before(new: Evaluation, known: list[Evaluation], metric: str, by_files: int) -> int:
    """How many evaluations precede a resumed command's first, by the best sign that there is."""
    counted = [(at, one.counter) for at, one in enumerate(known) if one.counter is not None]
    if new.counter is not None and counted and all(a[1] < b[1] for a, b in pairwise(counted)):
        if new.counter <= counted[-1][1] or len(counted) < 2:
            return next((at for at, counter in counted if counter >= new.counter), len(known))
        (before, low), (last, high) = counted[-2:]
        return last + max(1, round((new.counter - high) * (last - before) / (high - low)))
    same = [at for at, one in enumerate(known) if one.values.get(metric) == new.values[metric]]
    return same[0] if len(same) == 1 and same[0] < len(known) - 1 else min(by_files, len(known))


class _Epochs:
    """Sorts evaluations into epochs: one each, or by their steps."""

    def __init__(self, objective: Objective, command: Command) -> None:
        self._objective, self._command = objective, command
        self.count = self._closed = self._surplus = 0
        self.expected = 0 if command.step else objective.epochs + command.skip
        # The open epoch: its number, its last evaluation with that one's count, and its sums.
        self._open: tuple[int, Evaluation, int] | None = None
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        # Objectives and constraints that have been printed only once, such as a model's size.
        self._once: dict[str, float] | None = None

    def epoch_of(self, count: int, step: float | None) -> int:
        """0 before training. It may lie past the trial's last."""
        if count < self._command.skip:
            return 0
        if (steps := self._command.step) is None:
            return count + 1 - self._command.skip
        return max(0, math.ceil((step or 0) * self._objective.epochs / steps.total - 1e-9))

    def place(self, new: Evaluation) -> Evaluated | None:
        """None for one that is just past the end, and so mostly of the same weights as the last epoch."""
        epoch, last = self.epoch_of(self.count, new.step), self._objective.epochs
        value = new.values[self._objective.metric]
        return None if epoch == last + 1 else Evaluated(self.count, epoch if epoch <= last else None, value)

    def add(self, new: Evaluation) -> Iterator[Epoch | Warned]:
        count, self.count, metric = self.count, self.count + 1, self._objective.metric
        epoch, last, steps = self.epoch_of(count, new.step), self._objective.epochs, self._command.step
        if self._open and epoch > self._open[0]:
            yield from self.close()
        if epoch == 0:
            yield Epoch(0, new.values, count, new.lines)
        elif epoch > last + 1 and not self._surplus:
            self._surplus, key = 1, "step.total" if steps else "epochs"
            what = (
                f"The command goes on after the trial's last epoch, and the rest of {metric} is not scored."
            )
            yield Warned(f"{what} Raise {key}, or make the command end there.")
        elif self._closed < epoch <= last:
            for name, value in new.values.items():
                is_summed = steps and steps.mean and name != steps.name
                self._sums[name] = value + (self._sums.get(name, 0) if is_summed else 0)
                self._counts[name] = 1 + (self._counts[name] if is_summed else 0)
            self._open = epoch, new, count
            # Under `mean`, more may come with the very same step.
            is_full = not steps or (
                not steps.mean and self.epoch_of(count, (new.step or 0) * 1.000001) > epoch
            )
            if is_full or not math.isfinite(new.values.get(metric, 0)):
                yield from self.close()

    def close(self) -> Iterator[Epoch | Warned]:
        if self._open is None:
            return
        (epoch, last, count), metric = self._open, self._objective.metric
        values = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._open, self._sums, self._counts = None, {}, Counter()
        if self._once is None:
            others = (name for name in self._objective.names[1:] if name in values)
            self._once = {
                n: values[n] for n in others if not last.lines or last.lines.get(n) != last.lines[metric]
            }
        elif values:
            self._once = {name: value for name, value in self._once.items() if name not in values}
            for name in self._once:
                yield Warned(f"{name} was printed only with the first {metric}, so it counts for each epoch.")
        yield from (Epoch(empty, {}) for empty in range(self._closed + 1, epoch))
        self._closed = epoch
        yield Epoch(epoch, values | self._once if values else {}, count, last.lines)


class _Kinds:
    """Tells which print statement is the evaluation, where several give the metric. In doubt it raises."""

    def __init__(self, metric: str, command: Command, known: tuple[str, ...] | None) -> None:
        self._metric, self._has_chosen = metric, "|" in command.read.get(metric, "")
        self._known = set() if known is None else {known}
        self._last: Reading | None = None
        self._count = 0 if known is None else 2
        # Lines of other kinds since the last evaluation. They may be a summary, if no evaluation follows.
        self._strays: dict[tuple[str, ...], Reading] = {}
        # Each value that has been seen, with the streams and the words of the lines that gave it.
        self._values: deque[tuple[float, set[tuple[int, tuple[str, ...]]]]] = deque(maxlen=_REMEMBERED)
        self._forms: set[tuple[int, tuple[str, ...]]] = set()

    @property
    def unexplained(self) -> Reading | None:
        """A line after the last evaluation that does not call itself a summary."""
        strays = self._strays.items()
        return next((one for words, one in strays if _LAST_WORDS.isdisjoint(map(str.lower, words))), None)

    def is_repeat(self, reading: Reading) -> bool:
        """Whether another statement has given this value, as a logger or a `Saved with ...` does."""
        value, form = reading.values[self._metric], (reading.stream, reading.words)
        self._forms |= {form} if len(self._forms) < 2 else set()
        for seen, forms in self._values if len(self._forms) > 1 else ():
            is_about_it = forms is self._values[-1][1] and _SAVING.search(" ".join(reading.words))
            if form not in forms and _same_when_rounded(seen, value, 0.5 if is_about_it else 0.005):
                alike = (words for _, words in forms if splits_in(words) == splits_in(reading.words))
                self._known |= {reading.words} if self._known.intersection(alike) else set()
                forms.add(form)
                return True
        self._values.append((value, {form}))
        return False

    def counts(self, reading: Reading) -> bool:
        last = self._last
        if not self._known or self._has_chosen or (last and _goes_on(last, reading)):
            self._known.add(reading.words)
        if reading.words in self._known:
            for stray in self._strays.values():
                self._ask(stray, reading)
            self._last, self._count = reading, self._count + 1
            return True
        if last is not None:  # else a resumed command tells what it has loaded
            is_summary = self._count > 1 or _LAST_WORDS.intersection(map(str.lower, reading.words))
            named = splits_in(re.findall("[a-zA-Z]+", self._metric))
            was_training = not named and "tra" in splits_in(last.words) - splits_in(reading.words)
            if reading.words in self._strays or was_training or not is_summary:
                self._ask(last, reading)
            self._strays[reading.words] = reading
        return False

    def _ask(self, *readings: Reading) -> None:
        places = [Place(one.line, one.start, one.values[self._metric]) for one in readings]
        raise AmbiguousMetric("two kinds of line give {}", places)


def _goes_on(last: Reading, new: Reading) -> bool:
    """Whether a line with other words only counts on, as `finetune epoch 4` does after `warmup epoch 3`."""
    if not (last.counter and new.counter) or splits_in(last.words) != splits_in(new.words):
        return False
    return last.counter[0] == new.counter[0] and last.counter[1] < new.counter[1]


def _same_when_rounded(a: float, b: float, share: float) -> bool:
    """Zeros at the end of a printed number are lost, so the two may differ by that share at most."""
    if not (math.isfinite(a) and math.isfinite(b)) or abs(a - b) > share * abs(a):
        return False
    coarser = max(int(Decimal(repr(value)).as_tuple().exponent) for value in (a, b))
    return abs(a - b) <= 0.501 * 10.0**coarser
