"""Every key of a space file but `params` and `first_trials`: its type, its default and its own rules."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, Union

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    create_model,
    field_validator,
    model_validator,
)
from pydantic import WithJsonSchema as Schema

from tune.config.command import RUNNER, check_pattern, check_source, split
from tune.space import brief, is_number
from tune.system.redaction import hide_passwords, surely_names_a_secret

SAMPLER_OPTIONS = {
    **dict.fromkeys(
        ("auto", "tpe"), ("n_startup_trials", "n_ei_candidates", "multivariate", "constant_liar", "prior")
    ),
    "random": (),
    "qmc": ("qmc_type", "scramble"),
    "gp": ("n_startup_trials", "prior"),
    "cmaes": ("n_startup_trials", "sigma0", "popsize"),
    "grid": (),
}
FRONT_SIZE = 16
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(s|min|m|h|d) ?"


@dataclass(frozen=True)
class Score:
    kind: Literal["best", "last", "mean_of_last"] = "best"
    window: int = 1


def _whole(value: Any) -> Any:
    return int(value) if is_number(value) and value == int(value) else value


def _text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _switch(value: Any) -> Any:
    if value is None:
        raise ValueError("expected false or a mapping, got null")
    return {} if value is True else None if value is False else value


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(f"(?:{_DURATION_PART})+", value):
        raise ValueError(f"expected a time in s, m, h or d, such as 90s or 1h30m, got {brief(value)}")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, value))


def _score(value: Any) -> Score:
    if value in ("best", "last"):
        return Score(value)
    window = _whole(value.get("mean_of_last")) if isinstance(value, dict) and len(value) == 1 else None
    if type(window) is not int or window < 1:
        raise ValueError(f"expected best, last or {{mean_of_last: N}} with N at least 1, got {brief(value)}")
    return Score("mean_of_last", window)


def _gpus(value: Any) -> Any:
    if value != "auto" and not (is_number(value) and value >= 0):
        raise ValueError(f"expected auto or a number of GPUs, got {brief(value)}")
    if value != "auto" and value > 1 and value != int(value):
        raise ValueError(f"more than one GPU must be a whole number, got {brief(value)}")
    return value if value == "auto" else float(value)


def _resume_words(value: Any) -> Any:
    if isinstance(value, bool) or value in (None, []):
        return [] if value or value == [] else None
    return split(value, is_whole=False)


def _config_file(name: str) -> str:
    if not name.lower().endswith((".yaml", ".yml", ".json", ".toml")):
        raise ValueError(f"expected a .yaml, .json or .toml file, got {brief(name)}")
    return name


def _shared(value: Any) -> Any:
    paths = [value] if isinstance(value, str) else value
    if not isinstance(value, bool | None) and not (
        isinstance(paths, list) and all(isinstance(path, str) and path and "\0" not in path for path in paths)
    ):
        raise ValueError(f"expected a list of paths, or true, got {brief(value)}")
    for path in paths if isinstance(paths, list) else ():
        if re.search(r"[*?]", path):
            raise ValueError(
                f"{brief(path)} is a pattern, and this takes paths\nName its folder, or each file."
            )
        if not path.strip("./"):
            raise ValueError(f"{brief(path)} holds the whole project\nFor that, write shared: true")
    return paths or None


def _key(description: str, example: Any, default: Any = ..., **rules: Any) -> Any:
    return Field(default, description=description, examples=[example], **rules)


Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_whole)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_duration), Schema({"type": ["string", "number"]})]
Gpus = Annotated[
    float | Literal["auto"],
    PlainValidator(_gpus, json_schema_input_type=float | Literal["auto"]),
    PlainSerializer(lambda gpus: gpus),
]
Words = Annotated[
    list[str] | None,
    BeforeValidator(
        lambda command: None if command is None else split(command),
        json_schema_input_type=str | list[str | float],
    ),
]
Texts = Annotated[
    list[Text] | None,
    BeforeValidator(
        lambda texts: [texts] if isinstance(texts, str) else texts, json_schema_input_type=str | list[str]
    ),
]
Scoring = Annotated[
    Score,
    PlainValidator(
        _score, json_schema_input_type=Literal["best", "last"] | dict[Literal["mean_of_last"], int]
    ),
    PlainSerializer(lambda score: {score.kind: score.window} if score.kind == "mean_of_last" else score.kind),
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)


class Sampler(Section):
    type: Literal["auto", "tpe", "random", "qmc", "gp", "cmaes", "grid"] = _key(
        "auto, tpe, gp, cmaes, qmc, random, grid, or a class.", "tpe", "auto"
    )
    n_startup_trials: Whole | None = _key(
        "auto, tpe, gp, cmaes: random trials to start with.", 10, None, ge=0
    )
    n_ei_candidates: Count | None = _key("tpe: candidates weighed for each trial.", 24, None)
    multivariate: bool | None = _key("tpe: model the parameters together.", True, None)
    constant_liar: bool | None = _key("tpe: keep away from running trials.", True, None)
    prior: bool | None = _key("auto, tpe, gp: draw the first trials around the defaults.", False, None)
    sigma0: float | None = _key("cmaes: the first step size.", 0.2, None, gt=0)
    popsize: Whole | None = _key("cmaes: trials in a generation.", 8, None, ge=2)
    qmc_type: Literal["sobol", "halton"] | None = _key("qmc: the sequence.", "sobol", None)
    scramble: bool | None = _key("qmc: scramble the sequence.", True, None)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type"}, exclude_none=True)

    @model_validator(mode="after")
    def _options_fit_the_type(self) -> Self:
        takes = SAMPLER_OPTIONS[self.type]
        if strangers := [name for name in self.options if name not in takes]:
            raise ValueError(
                f"{self.type} has no option {strangers[0]}\nIt takes: {', '.join(takes) or 'none'}"
            )
        return self


class Plugin(Section):
    """A class, named by its import path. The other keys go to its constructor."""

    model_config = ConfigDict(extra="allow")

    type: Text = _key("A class, as package.module.Name or file.py:Name.", "mine.py:Notify")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _names_a_class_and_no_secret(self) -> Self:
        if not is_import_path(self.type):
            raise ValueError(f"{brief(self.type)} names no class\nWrite package.module.Name or file.py:Name.")
        for name, value in self.options.items():
            is_secret = surely_names_a_secret(name) and not name.endswith(("file", "path"))
            if isinstance(value, str) and (is_secret or hide_passwords(value) != value):
                raise ValueError(
                    f"{name} looks like a credential, and everything in a space is recorded\n"
                    "Give it to the class through the environment."
                )
        return self


def is_import_path(name: Any) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"(.+\.py:|(\w+\.)*\w+[.:])[^\W\d]\w*", name))


def _built_in_or_plugin(built_in: type[Section] | None) -> PlainValidator:
    """A name alone stands for `{type: name}`."""

    def validate(value: Any) -> Any:
        value = {"type": value} if isinstance(value, str) else value
        is_plugin = isinstance(value, dict) and is_import_path(value.get("type"))
        return (Plugin if is_plugin or built_in is None else built_in).model_validate(value)

    kind = built_in.model_fields.get("type") if built_in else None
    names = [built_in, kind.annotation] if kind else []
    ends_in_a_name = Field(pattern=r"[.:]\w+$")
    path: Any = Annotated[str, ends_in_a_name]
    entry = create_model("Plugin", __config__=ConfigDict(extra="allow"), type=(path, ...))
    return PlainValidator(validate, json_schema_input_type=Union[*names, entry, path])


def _dump(section: Any) -> Any:
    # A plug-in's null is an argument like any other.
    return section and section.model_dump(exclude_none=not isinstance(section, Plugin))


class BuiltInScheduler(Section):
    # asha and none are moved to the key asha before validation. They are here for the messages.
    # Any other NAME is the class NameScheduler in search/schedulers/NAME.py, which is given these settings.
    # A new option's default is None, or every scheduler's space would store it.
    type: Literal["asha", "median", "none"] = _key("asha, median, none, or a class.", "median", "median")
    grace: Count = _key("median: epochs that every trial trains.", 2, 1)
    min_trials: Count = _key("median: other trials that must have reached an epoch.", 3, 3)


class Asha(Section):
    grace: Count = _key("Epochs that every trial trains: the first rung.", 2, 1)
    factor: Whole = _key(
        "One trial in this many passes each rung. Rungs lie at grace times its powers.", 3, 3, ge=2
    )
    promote: bool = _key(
        "A trial waits at a rung until it earns its place. false stops it there.", False, True
    )
    adaptive: bool = _key(
        "Trains some slow starters on, and stops fewer trials if those catch up.", False, True
    )
    pool: Count = _key("How many trials may wait at each rung, with their checkpoints.", 4, 2)


class Resources(Section):
    workers: Count = _key("Processes that train one trial together.", 2, 1)
    cpus: float = _key("CPUs for each worker.", 2, 1.0, gt=0)
    gpus: Gpus = _key("GPUs for each worker. auto is 1 where the cluster has usable GPUs.", 1, "auto")

    @model_validator(mode="after")
    def _workers_do_not_share_a_gpu(self) -> Self:
        if self.workers > 1 and self.gpus != "auto" and 0 < self.gpus < 1:
            raise ValueError(
                f"{self.workers} workers with {self.gpus} GPUs each would share a GPU, and NCCL cannot put "
                "two ranks of one trial on one GPU\nWrite gpus: 1, or workers: 1 to let trials share a GPU."
            )
        return self


class Limits(Section):
    time: Duration | None = _key(
        "The longest that the sweep may run: 90s, 1h30m, 2d, or seconds.", "2h", None
    )
    trial_time: Duration | None = _key("The longest that one trial may run.", "90s", None)
    target: float | None = _key("The sweep ends when a trial reaches this score.", 0.98, None)


class Bounds(Section):
    min: float | None = _key("The lowest value that is allowed.", 0.9, None)
    max: float | None = _key("The highest value that is allowed.", 5, None)

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, value: Any) -> Any:
        if not isinstance(value, dict | Bounds):
            raise ValueError(f"expected min, max or both, got {brief(value)}\nWrite, for example: {{max: 5}}")
        return value

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("expected min, max or both\nWrite, for example: {max: 5}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(
                f"min is above max, so no value meets this\nWrite {{min: {self.max:g}, max: {self.min:g}}}"
            )
        return self


class Step(Section):
    name: Text = _key("What the command calls its count of steps.", "global_step")
    total: Whole = _key("The step with which a trial is complete.", 25000, ge=1)
    mean: bool = _key("An epoch's value is the mean of those in it, and not the last.", True, False)


class Checkpoints(Section):
    keep: Count = _key("How many trials keep their best checkpoint.", 3, 3)
    front: Count | None = _key(
        f"With objectives: how many trials on the front train to the end and keep theirs ({FRONT_SIZE}).",
        8,
        None,
    )
    every: Count = _key("Epochs between the checkpoints for resuming.", 1, 1)
    whole: bool = _key(
        "Stores large frozen weights in every checkpoint, and not once for the sweep.", True, False
    )
    trust: bool = _key("Vouches that checkpoints are complete, so resumes are not checked.", True, False)


class Confirm(Section):
    top: Count = _key("How many of the best trials are trained again.", 3, 3)
    seeds: Whole = _key("Fresh seeds for each of them, and for the defaults.", 3, 3, ge=2, le=1000)


class Audit(Section):
    trials: Count = _key("How many stopped trials are trained again, to the end.", 8, 8)


class Mlflow(Section):
    uri: Text | None = _key("The tracking server or store.", "http://localhost:5000", None)
    experiment: Text | None = _key("The experiment. By default, the sweep's name.", "digits", None)
    register_as: Text | None = _key("Logs the winner as a model, registered under this name.", "digits", None)

    @field_validator("register_as")
    @classmethod
    def _model_can_be_registered(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,199}", name):
            raise ValueError(f"{brief(name)} cannot be a model's name\nUse letters, digits, _, - and dots.")
        return name


class Runtime(Section):
    pip: list[Text] = _key("Packages to install on each machine that trains.", ["timm==1.0.22"], [])
    env: dict[str, Annotated[str, BeforeValidator(_text)]] = _key(
        "Environment variables for the trainable.", {"HF_HOME": "/data/hf"}, {}
    )

    @field_validator("pip")
    @classmethod
    def _only_requirements(cls, pip: list[str]) -> list[str]:
        if any(line.startswith("-") or hide_passwords(line) != line for line in pip):
            raise ValueError("this takes packages, with no options or passwords\nPut those in pip.conf.")
        return pip

    @field_validator("env")
    @classmethod
    def _only_plain_variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
                raise ValueError(f"{brief(name)} cannot be set as an environment variable")
            if surely_names_a_secret(name) or hide_passwords(value) != value:
                raise ValueError(
                    f"{name} looks like a credential, and everything in a space is recorded\n"
                    "Set it on each machine, before Ray starts there."
                )
        return env


class Settings(Section):
    trainable: Text = _key(
        "A module or a .py file, with :name if the function is not train.", "train.py", RUNNER
    )
    command: Words = _key("A script to run, in place of trainable.", "python train.py ${args}", None)
    read: dict[str, Annotated[str, AfterValidator(check_pattern)]] | None = _key(
        "For each metric, a pattern that finds it in the command's output.",
        {"val_loss": r"val loss ([-\d.e]+)"},
        None,
    )
    skip_evaluations: Whole | None = _key(
        "How many times the command prints the metric before it has trained.", 1, None, ge=0
    )
    wandb_config: bool | None = _key("Gives the command its parameters in wandb.config too.", True, None)
    config_file: Annotated[Text, AfterValidator(_config_file)] | None = _key(
        "The command's YAML, JSON or TOML file. Each trial gets a copy with its parameters.",
        "base.yaml",
        None,
    )
    read_from: Annotated[Text, AfterValidator(check_source)] | None = _key(
        "Where the metrics are: output, tensorboard, mlflow, wandb, or .csv or .jsonl files.",
        "logs/*.csv",
        None,
    )
    step: Step | None = _key(
        "Divides the command's steps into epochs.", {"name": "global_step", "total": 25000}, None
    )
    resume_args: Annotated[
        list[str] | None,
        BeforeValidator(_resume_words, json_schema_input_type=bool | str | list[str | float]),
    ] = _key("The command can go on from its own files, with these words added.", ["--resume"], None)
    shared: Annotated[
        bool | list[str] | None, BeforeValidator(_shared, json_schema_input_type=bool | str | list[str])
    ] = _key("Paths that all trials use in place. true runs them in the start folder.", ["data"], None)
    metric: Text = _key("The reported name that trials are compared by.", "val/accuracy")
    mode: Literal["min", "max"] = _key("Whether the lowest or the highest value wins.", "max")
    objectives: Annotated[dict[Text, Literal["min", "max"]], Field(min_length=1)] | None = _key(
        "In place of metric and mode: several names, each with its mode. The first picks the best trial.",
        {"val/accuracy": "max", "size_mb": "min"},
        None,
    )
    constraints: dict[Text, Bounds] | None = _key(
        "Bounds on reported values, with min, max or both. Only an epoch within them can win.",
        {"latency_ms": {"max": 5}},
        None,
    )
    require: Texts = _key("Rules between parameters, which every trial meets.", ["width % heads == 0"], None)
    repeats: Whole | None = _key("Seeds or folds for each configuration.", 3, None, ge=1, le=1000)
    compare: Text | None = _key(
        "A choice whose options are each tuned, and then compared.", "optimizer.type", None
    )
    trials: Count | None = _key("How many trials to run.", 24, None)
    epochs: Count = _key("The most epochs that a trial trains. ${params.NAME} gives each trial its own.", 9)
    learn_from: Texts = _key("Earlier sweeps to learn from: folders, URIs, or last.", ["last"], None)
    name: Text = _key("Names the sweep's parent folder and its MLflow experiment.", "digits", "sweep")
    output: Text = _key("The root of all sweeps: a folder, or an s3:// or gs:// URI.", "sweeps", "sweeps")
    seed: Whole = _key("Seeds the sampler and the trials.", 0, 0, ge=0, lt=2**32)
    score: Scoring = _key(
        "best, last or {mean_of_last: N}. With the last two, only a completed trial can win.", "last", Score()
    )
    sampler: Annotated[Sampler | Plugin, _built_in_or_plugin(Sampler), PlainSerializer(_dump)] = _key(
        "What proposes each trial's parameters.", "random", Sampler()
    )
    scheduler: Annotated[
        BuiltInScheduler | Plugin | None, _built_in_or_plugin(BuiltInScheduler), PlainSerializer(_dump)
    ] = _key("What stops trials early, if not ASHA.", "median", None)
    callbacks: list[Annotated[Plugin, _built_in_or_plugin(None), PlainSerializer(_dump)]] | None = _key(
        "Ray Tune callbacks.", ["ray.tune.logger.TBXLoggerCallback"], None
    )
    asha: Annotated[Asha | None, BeforeValidator(_switch, json_schema_input_type=Asha | bool)] = _key(
        "Early stopping. false trains every trial to the end.", {"grace": 1, "factor": 3}, Asha()
    )
    resources: Resources = _key("What each trial gets.", {"workers": 1, "cpus": 2}, Resources())
    runtime: Runtime | None = _key("What the trainable needs besides its code.", {"pip": ["timm"]}, None)
    concurrency: Count | None = _key("Trials at once. By default, as many as fit.", 2, None)
    warm: bool = _key(
        "false runs each attempt in a new TorchTrainer's own worker, for code that calls Ray.", False, True
    )
    torchrun: bool = _key(
        "false leaves RANK and torchrun's other variables unset on one worker.", False, True
    )
    limits: Limits = _key("When to end early.", {"time": "2h"}, Limits())
    checkpoints: Checkpoints = _key("What is kept on disk.", {"keep": 3}, Checkpoints())
    mlflow: Annotated[Mlflow | None, BeforeValidator(_switch, json_schema_input_type=Mlflow | bool)] = _key(
        "Where the sweep is tracked. false turns it off.", {"uri": "http://localhost:5000"}, Mlflow()
    )
    confirm: Annotated[Confirm | None, BeforeValidator(_switch, json_schema_input_type=Confirm | bool)] = (
        _key("After the search, trains the finalists on fresh seeds.", {"top": 3, "seeds": 3}, None)
    )
    audit: Annotated[Audit | None, BeforeValidator(_switch, json_schema_input_type=Audit | bool)] = _key(
        "After the search, trains a sample of the stopped trials to the end.", {"trials": 8}, None
    )
    group: Text | None = _key("A tag that ties sweeps together in MLflow.", "ablations", None)

    @property
    def other_objectives(self) -> dict[str, Literal["min", "max"]]:
        """Those after the first, which is `metric`."""
        return {name: mode for name, mode in (self.objectives or {}).items() if name != self.metric}

    @field_validator("name")
    @classmethod
    def _name_is_one_folder(cls, name: str) -> str:
        if name != folder_name(name):
            raise ValueError(f"{brief(name)} cannot be the name of a folder\nWrite name: {folder_name(name)}")
        return name


def folder_name(text: str) -> str:
    safe = re.sub(r'[<>:"/\\|?*\x00-\x1f\x7f]|\$\{', "-", text).encode(errors="replace")[:200]
    return safe.decode(errors="ignore").replace("?", "-").strip(". ") or "sweep"
