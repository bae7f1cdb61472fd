from hypothesis import example, given, settings
from hypothesis import strategies as st

from tune.tracking import names

awkward = st.text("a_@#./ (é\n", min_size=1, max_size=6) | st.text(min_size=1, max_size=300)


@settings(derandomize=True, deadline=None)
@given(st.lists(awkward, unique=True, max_size=8))
@example(["hit@3", "hit#3", "hit_at_3", "hit_3", "score", "../x", "a//b", "x" * 300, "x" * 301])
def test_different_names_stay_different_and_mlflow_takes_them(given_names):
    from mlflow.utils.validation import _validate_metric, _validate_param

    metrics = names.MetricNames({})
    metrics.reserve(given_names)
    mapped = [metrics.of(kind, name) for kind in ("epoch", "step") for name in given_names]
    assert len({*mapped, *metrics.OURS}) == len(mapped) + len(metrics.OURS)
    assert len(set(map(names.key, given_names))) == len(given_names)
    for name in [*mapped, *map(names.key, given_names)]:
        _validate_metric(name, 0.0, 0, 0)
        _validate_param(name, "")
