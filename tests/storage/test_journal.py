import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tests.sweeps import simulate
from tune.storage.events import Launched, Proposed, Trained
from tune.storage.journal import Journal, decode, encode
from tune.storage.record import Record


@pytest.fixture
def record(tmp_path):
    return simulate(tmp_path, lambda p, epoch: math.nan if p["x"] > 0.8 else p["x"] * epoch, trials=3)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.text(), values, max_size=3), st.dictionaries(st.text(), st.floats(), max_size=3))
def test_any_event_is_one_line_of_strict_json_that_reads_back(params, metrics):
    for event in (Proposed(0, params, "sampled"), Trained(0, 1, metrics, 0.5, saved=("last",))):
        line = encode(event)
        assert line.count(b"\n") == 1 and json.loads(line, parse_constant=pytest.fail)
        assert repr(decode(line)) == repr(event)


@pytest.mark.slow
def test_cut_at_any_byte_it_opens_to_an_earlier_true_state(record):
    path, whole = record.folder.journal, record.folder.journal.read_bytes()
    events = list(Journal(path).read_on())
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        record.reload()
        earlier = events[: whole[:size].count(b"\n")]
        assert repr(list(Journal(path).read_on())) == repr(earlier)
        assert sum(len(t.epochs) for t in record.state.trials) == sum(isinstance(e, Trained) for e in earlier)


@pytest.mark.parametrize("tail", [b'{"event": "trai', b"\0" * 4096, b"\0" * 20 + b'"crc": "00000000"}\n'])
def test_a_torn_last_record_is_dropped_and_written_over(record, tail):
    whole = record.folder.journal.read_bytes()
    record.folder.journal.write_bytes(whole + tail)
    record.reload()
    record.journal.append([Launched(time=1.0)])
    assert record.folder.journal.read_bytes() == whole + encode(Launched(time=1.0))


def test_any_changed_byte_is_named_with_its_line(record):
    whole = record.folder.journal.read_bytes()
    for at in range(0, len(whole) - 1, 7):
        record.folder.journal.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        line = whole[:at].count(b"\n") + 1
        with pytest.raises(tune.InputError, match=rf"journal.jsonl:{line}: this line was changed"):
            record.reload()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sweep.json", '{"format": 5}', "has format 5, and this version reads up to format 4"),
        ("sweep.json", '{"form', "sweep.json is damaged"),
        ("sweep.json", None, "is not a sweep's folder"),
        ("space.yaml", "trials: [", "space.yaml is damaged"),
        ("journal.jsonl", None, "journal.jsonl is missing"),
    ],
)
def test_other_damage_is_named(record, name, content, message):
    path = record.folder.path / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(tune.InputError, match=message):
        Record(record.folder.path)
