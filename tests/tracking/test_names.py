import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tune.system.redaction import redact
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


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://ann:p@ss@host:5000/x", "http://ann:***@host:5000/x"),
        ("mlflow.uri=postgresql+psycopg://u:pw@db/m", "mlflow.uri=postgresql+psycopg://u:***@db/m"),
        ("mysql://db/m?user=u&password=pw&x=1", "mysql://db/m?user=u&password=***&x=1"),
        ("401 for token abcdef123", "401 for token ***"),
        ("http://host:5000/a@b and false", "http://host:5000/a@b and false"),
    ],
)
def test_credentials_are_hidden(monkeypatch, text, shown):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "abcdef123")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    assert redact(text) == shown
