"""All credentials here are made up."""

import json
import re
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.launches import launch
from tests.sweeps import space_in
from tune.config import load_space
from tune.driver.setup import Request, open_sweep
from tune.errors import InputError
from tune.storage.integrity import read_sealed
from tune.system.redaction import hide_passwords, names_a_secret, redact, redact_log, redact_uri
from tune.tracking import names
from tune.tracking.address import tracking_uri
from tune.tracking.mirror import Mirror
from tune.tracking.store import Store


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("http://ann:p@ss@host:5000/x", "http://ann:***@host:5000/x"),
        ("http://ann:p/ss@host:5000/x", "http://ann:***@host:5000/x"),
        ("postgresql+psycopg://u:12/p#w?@db/m", "postgresql+psycopg://u:***@db/m"),
        ("mysql://ann@corp:pw@db/m", "mysql://ann@corp:***@db/m"),
        ("redis://:pw@[::1]:6379", "redis://:***@[::1]:6379"),
        ("mysql://db/m?user=u&password=pw&x=1", "mysql://db/m?user=u&password=***&x=1"),
        ("mysql://db/m?passwd=p@s/s'w", "mysql://db/m?passwd=***"),
        ("mysql://u:a&pwd=b@db/m", "mysql://u:***"),
        ("mssql:///?odbc_connect=UID%3Du%3BPWD%3Dpw", "mssql:///?odbc_connect=***"),
        (
            "https://host/f?X-Amz-Signature=abc&sslkey=/k.pem",
            "https://host/f?X-Amz-Signature=***&sslkey=/k.pem",
        ),
        ("http://host:5000/a@b", None),
        ("http://[::1]:5000/a@b", None),
        ("git+ssh://git@host:22/a/b.git@v1", None),
        ("sqlite:////home/ann@corp/a:b@c/mlflow.db", None),
    ],
)
def test_a_password_is_hidden_in_a_uri_and_in_text_around_it(uri, shown):
    shown = shown or uri
    assert redact_uri(uri) == redact_uri(shown) == shown
    could_be_either = re.search(r"[^\]]:\d+/.*@", shown)  # as a port, or as the start of a password
    for hide in [hide_passwords] + [redact] * (not could_be_either):
        assert hide(f"no '{uri}' for me@home") == f"no '{shown}' for me@home"


@pytest.mark.parametrize("password", ["1234/abcd", "12?a", "2024#a"])
def test_in_text_from_outside_a_password_that_reads_as_a_port_is_hidden(password):
    assert redact(f"no https://ann:{password}@host/a") == "no https://ann:***@host/a"
    assert redact("no https://host:5000/a for me@home") == "no https://host:5000/a for me@home"


@pytest.mark.parametrize("start", ["https://ann:1234,a", "https://ann:2024#a", "redis://:7/a"])
def test_a_password_may_begin_with_digits(start):
    assert redact_uri(f"{start}@host/") == f"{start.rpartition(':')[0]}:***@host/"


def test_a_web_addresss_user_with_no_password_is_a_token():
    assert redact_uri("https://made-up@host/a") == "https://***@host/a"
    assert redact_uri("postgresql://ann@host/a") == "postgresql://ann@host/a"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab1/@:?#&=%'\" é\\", min_size=1))
def test_any_password_is_hidden_whole(password):
    assert redact_uri(f"postgresql://ann:{password}@db:5432/m") == "postgresql://ann:***@db:5432/m"


def test_which_names_are_those_of_secrets():
    secret = "PGPASSWORD OPENAI_KEY HF_TOKEN AWS_SECRET_ACCESS_KEY MYSQL_PWD DB_PASS NGROK_AUTHTOKEN api_key"
    plain = "PWD OLDPWD TOKENIZERS_PARALLELISM MAX_TOKENS SSH_AUTH_SOCK BYPASS CACHE_KEY KEYMAP metric_key"
    assert [name for name in f"{secret} {plain}".split() if names_a_secret(name)] == secret.split()


@pytest.mark.parametrize(
    "value", ["sk-made-up", "/made+up/key", "made\\up'é key\n", "line-one\nline-two", "mlflow"]
)
def test_a_variables_value_is_hidden_in_each_form(monkeypatch, value):
    monkeypatch.setenv("OPENAI_KEY", value)
    value = value.strip()
    for form in (
        value,
        repr(value)[1:-1],
        json.dumps(value)[1:-1],
        quote(value, safe=""),
        value.split("\n")[-1],
    ):
        assert redact(f"401 for key={form}.") == "401 for key=***."


def test_a_password_is_hidden_apart_from_its_uri(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql://ann:made%20up-1@db/m")
    assert redact("wrong: made up-1") == "wrong: ***"
    assert redact('no host "made-up-2@db"', "postgresql://ann:a@made-up-2@db/m") == 'no host "***@db"'


def test_ordinary_text_stays(monkeypatch, tmp_path):
    values = {"A_PASSWORD": "mlflow", "B_PASSWORD": "123456", "USE_TOKEN": "true", "A_CREDENTIALS": tmp_path}
    for name, value in values.items():
        monkeypatch.setenv(name, str(value))
    text = f"{tmp_path}/mlflow/mlflow.db mlflow=false mlflow.uri my-mlflow 0.123456 91234567 true"
    assert redact(text) == text


def test_a_log_keeps_its_length_and_its_other_bytes(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "made-up-é")
    log, filler = tmp_path / "log.txt", b"x" * (2**20 - 12)
    log.write_bytes(filler + b"\xff \xc3\xa9 made-up-\xc3\xa9 a://b:c@d\nend")
    with log.open("ab", buffering=0) as appending:
        redact_log(log)
        appending.write(b"!")
    assert log.read_bytes() == filler + b"\xff \xc3\xa9 ********** a://b:*@d\nend!"


def texts_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("uri", ["mysql://ann@corp:made/up@x y@db/m", "mysql://db/m?passwd=made/up y"])
def test_a_stores_password_is_not_recorded_and_a_resume_takes_it_from_the_environment(here, monkeypatch, uri):
    monkeypatch.setattr("sys.orig_argv", ["python", "-m", "tune.sweep", f"mlflow.uri={uri}"])
    with open_sweep(Request("sweep", space_in(here, mlflow={"uri": uri}))) as handle:
        folder = handle.record.folder.path
    assert [name for name, text in texts_in(folder).items() if b"made" in text or b" y" in text] == []
    with pytest.raises(InputError, match="is not stored"), open_sweep(Request("sweep", None, resume=folder)):
        pass
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with open_sweep(Request("sweep", None, resume=folder)) as handle:
        assert handle.mlflow_uri == uri


def test_a_store_is_found_again_whatever_the_environment_calls_a_password(here, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "mlflow")
    monkeypatch.setenv("OTHER_PASSWORD", here.name)
    space = space_in(here, mlflow=True, runtime={"pip": ["mlflow"], "env": {"TRACKER": "mlflow"}})
    with open_sweep(Request("sweep", space)) as handle:
        folder, uri = handle.record.folder, f"sqlite:///{here}/mlflow.db"
        assert handle.launch.mlflow_uri == uri
    for stored in ("mlflow.db", "***.db"):  # the second is what earlier releases wrote
        folder.header.write_text(json.dumps(read_sealed(folder.header)).replace("mlflow.db", stored))
        with open_sweep(Request("sweep", None, resume=folder.path)) as handle:
            assert handle.mlflow_uri == uri


def test_a_server_whose_name_format_1_took_for_a_password_is_found_again(here, monkeypatch):
    config = load_space(space_in(here, mlflow={"uri": "postgresql://***:***@db/***"}))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "postgresql://mlflow:mlflow@db/mlflow")
    assert tracking_uri(config) == uri
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("@db", "@other"))
    with pytest.raises(InputError, match="is not stored"):
        tracking_uri(config)


def test_results_and_the_printed_commands_are_the_same_with_any_password(here, monkeypatch, capsys):
    for number, word in enumerate(["123456", "sweeps", "resume", "script", "trials", here.name]):
        monkeypatch.setenv(f"PASSWORD_{number}", word)
    record, _ = launch(here, lambda params, epoch, seed: 123456, most_jobs=3)
    printed = capsys.readouterr().out
    assert shlex.split(printed.splitlines()[-1])[:4] == ["Resume", "python", "-m", "tune.sweep"]
    assert "***" not in printed and "123456" in record.folder.table.read_text()
    assert [name for name, text in texts_in(record.folder.path).items() if b"***" in text] == []


def test_a_tag_that_is_read_back_stays_as_it_is(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "completed")
    assert [names.text("completed", tag) for tag in ("tune.synced", "note")] == ["completed", "***"]


def test_a_credential_among_the_parameters_is_warned_of_and_not_shown(here, monkeypatch, capsys, store):
    monkeypatch.setenv("OPENAI_KEY", "made-up-1")
    params = {"x": {"uniform": [0, 1]}, "data": {"choice": ["mysql://a:made/up@db", "made-up-1"]}}
    (warning,) = [text for text in load_space(space_in(here, params=params)).warnings if "credential" in text]
    assert "params.data" in warning
    record, _ = launch(here, lambda params, epoch, seed: params["x"], params=params)
    Mirror(Store(store, "test"), record).sync()
    assert {"space.yaml", "best.yaml", "best_params.json"} < texts_in(here / "mlruns").keys()
    assert "made" not in "".join(capsys.readouterr())
    needed = {"space.yaml", "best.yaml", "next.yaml", "journal.jsonl", "summary.json"}
    assert {name for name, text in texts_in(record.folder.path).items() if b"made" in text} == needed
    assert not any(
        b"made" in text for text in [*texts_in(here / "mlruns").values(), (here / "mlflow.db").read_bytes()]
    )


def test_a_name_that_only_may_be_a_credentials_is_warned_of_and_not_refused(here, monkeypatch):
    monkeypatch.setenv("S3_KEY", "data/train.tar")
    params = {"x": {"uniform": [0, 1]}, "data": "${env:S3_KEY}"}
    config = load_space(space_in(here, params=params, runtime={"env": {"LABEL_KEY": "y"}}))
    second, first = [text for text in config.warnings if "credential" in text]
    assert "params.data" in first and "runtime.env.LABEL_KEY" in second


@pytest.mark.parametrize(
    "runtime",
    [{"pip": ["p @ https://a.example/p.whl?sig=abc"]}, {"env": {"DATA": "https://a.example/?key=abc"}}],
)
def test_any_address_whose_password_would_be_hidden_is_refused_under_runtime(here, runtime):
    with pytest.raises(InputError, match=r"runtime.*(passwords|credential)"):
        load_space(space_in(here, runtime=runtime))
