"""Checks `objectives` and `constraints` against the other settings."""

from tune.config.settings import BuiltInScheduler, Plugin, Settings
from tune.space.diagnostics import Diagnostics, Table


def metric_from_objectives(document: Table, diagnostics: Diagnostics) -> None:
    """Makes the first objective the metric. `objectives` replaces a metric that another file has set."""
    objectives = document.get("objectives")
    if objectives is None:
        return
    place = document.places["objectives"]
    written = objectives if isinstance(objectives, dict) and objectives else {"unknown": "max"}
    metric, mode = next(iter(written.items()))
    for key, value in (("metric", metric), ("mode", mode if mode in ("min", "max") else "max")):
        own = document.places.get(key)
        is_later = own is not None and (own.origin == place.origin or (own.file is None and place.file))
        if is_later and document.get(key, value) != value:
            fix = f"Remove {key}. The first of the objectives picks the best trial."
            diagnostics.error((key,), "objectives takes the place of metric and mode", fix)
        document.put(key, value, place)


def check_objectives(config: Settings, diagnostics: Diagnostics) -> None:
    if config.read:  # with patterns, nothing else is read
        for name in [*config.other_objectives, *(config.constraints or ())]:
            if name not in config.read:
                what = f"it has no pattern for {name}"
                diagnostics.error(("read",), what, "Add one, since every epoch needs it.")
    if not config.other_objectives:
        return
    if config.limits.target is not None:
        fix = "Use limits.time or trials. To demand a value, write constraints."
        diagnostics.error(("limits", "target"), "one score cannot be the target of several objectives", fix)
    if config.sampler.type == "cmaes" or _is_tunes(config.sampler):
        fix = "Use tpe, gp, or an Optuna sampler such as optuna.samplers.NSGAIISampler."
        diagnostics.error(("sampler",), f"{config.sampler.type} searches for one objective only", fix)
    if config.scheduler and (isinstance(config.scheduler, BuiltInScheduler) or _is_tunes(config.scheduler)):
        what = f"{config.scheduler.type} judges by one objective, and would stop trials that are on the front"
        diagnostics.error(("scheduler",), what, "Use asha or none.")


def _is_tunes(entry: object) -> bool:
    """By its name, since nothing is imported here. A subclass is refused once it is loaded."""
    return isinstance(entry, Plugin) and entry.type.startswith("ray.tune.")
