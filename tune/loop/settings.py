"""The arguments of `fit`, checked before anything is built."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tune.errors import InputError, did_you_mean
from tune.trial.trial import Trial

# A name, a mapping with `type`, or a Python object. `components.py` checks these.
Spec = Any


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                hint = did_you_mean(str(key), cls.model_fields) or f" Known: {', '.join(cls.model_fields)}"
                raise ValueError(f"there is no setting {key}.{hint}")
        return given


class Threshold(Section):
    metric: str
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _need_one_side(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError(f"give either above or below, as in {{metric: {self.metric}, above: 0.9}}")
        return self

    def passed_by(self, value: float | None) -> bool:
        if value is None:
            return False
        return value > self.above if self.above is not None else self.below is not None and value < self.below


class Validation(Section):
    every: PositiveInt = 1
    after: Threshold | None = None


class Save(Section):
    last: bool = True
    best: dict[str, Literal["min", "max"]] = {}
    every: PositiveInt | None = None
    when: Threshold | None = None


class Augment(Section):
    train: Spec = None
    val: Spec = None


class StartFrom(Section):
    path: Path
    entry: str | None = None
    strict: bool = True


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Names = Annotated[list[str], BeforeValidator(_listed)]


class Sharding(Section):
    layers: Names | None = None


class Recipe(Section):
    """What a stage may set for itself."""

    optimizer: Spec = "AdamW"
    scheduler: Spec = None
    warmup: NonNegativeFloat = 0
    freeze: Names = []


class Stage(Recipe):
    name: str
    epochs: PositiveInt | None = None


class Settings(Recipe):
    model: Spec
    data: Spec
    batch_size: PositiveInt = 64
    loader: dict[str, Any] = {}
    inputs: Names | None = None
    target: str | None = None
    augment: Augment = Augment()

    criterion: Spec = "CrossEntropyLoss"
    step: Spec = None
    train_on: str = "loss"
    metrics: Spec = None
    dataset_metrics: Spec = None
    attack: Spec = None
    decode: Spec = None
    validation: Validation = Validation()

    clip: PositiveFloat | None = None
    accumulate: PositiveInt = 1
    steps_per_epoch: PositiveInt | None = None
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool | dict[str, Any] = False
    ddp: dict[str, Any] = {}
    fsdp: bool | Sharding = False
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    swa: PositiveFloat | None = None
    stages: list[Stage] = []

    start_from: StartFrom | None = None
    save: Save = Save()
    log_every: PositiveInt | None = None
    callbacks: Spec = None


def without_length(given: Mapping[str, Any], trial: Trial) -> dict[str, Any]:
    """Leaves out the parameter that sets the trial's length, which the loop takes from the trial."""
    epochs = given.get("epochs")
    if trial.epochs_from is None and isinstance(epochs, int | float) and epochs < trial.max_epochs:
        raise InputError(
            f"tune.fit: epochs is {epochs}, but the trial has {trial.max_epochs}. "
            "In the space file, write epochs: ${params.epochs}"
        )
    path = trial.epochs_from or "epochs"
    names = {path, path.partition(".")[0]} - Settings.model_fields.keys()
    return {key: value for key, value in given.items() if key not in names}


def read_settings(given: Mapping[str, Any]) -> Settings:
    settings = _read_whole(given)
    if isinstance(settings.get("start_from"), str | Path):
        settings["start_from"] = {"path": settings["start_from"]}
    # A null setting is one left out, so that `{choice: [null, ...]}` can switch any feature off.
    for key in Settings.model_fields:
        if settings.get(key) is None:
            settings.pop(key, None)
    try:
        return Settings.model_validate(settings)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _read_whole(given: Mapping[str, Any]) -> dict[str, Any]:
    """Plain dicts. Reading them through `items` also tells the trial that its parameters are in use."""
    return {key: _read_whole(value) if isinstance(value, dict) else value for key, value in given.items()}


def _explain(problem: Any) -> str:
    where = ".".join(["tune.fit", *map(str, problem["loc"])]).replace("fit.", "fit: ", 1)
    if problem["type"] == "missing":
        return f"{where} is required"
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}"
    rule = "should be a mapping" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
    return f"{where} {rule}, got {problem['input']!r:.80}"
