"""Packages, variables and data, once on each machine."""

import gzip
import hashlib
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest

from tests.sweeps import space_in, write_wheel
from trainables import fashion_data
from tune import InputError
from tune.config import load_space
from tune.errors import SweepError
from tune.packaging.runtime import provide

GUIDE = (Path(__file__).parents[2] / "docs/cluster.md").read_text()


def runtime(**keys):
    return load_space(space_in("unused", runtime=keys)).runtime


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    settings = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}
    for name, value in (settings | {"FLAVOUR": "none", "no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
def test_packages_are_installed_once_and_over_what_is_there(tmp_path):
    write_wheel(tmp_path, "only_in_a_layer", "WORD = 'here'")
    asked = runtime(pip=["only_in_a_layer", "pyyaml"], env={"FLAVOUR": 3})
    provide(asked)
    assert import_module("only_in_a_layer").__file__.startswith(str(tmp_path))
    assert os.environ["FLAVOUR"] == "3"
    next(tmp_path.glob("*.whl")).unlink()
    provide(asked)
    with pytest.raises(SweepError, match=r"(?s)runtime\.pip: only_in_a_layer could not.*No matching"):
        provide(runtime(pip=["only_in_a_layer"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pip": ["--index-url=http://a"]}, "no options or passwords"),
        ({"pip": ["git+https://me:hunter2@example.invalid/a"]}, "no options or passwords"),
        ({"env": {"HF_TOKEN": "hunter2"}}, "HF_TOKEN looks like a credential"),
        ({"env": {"A=B": "1"}}, "cannot be set"),
        ({"pips": []}, "Did you mean pip"),
    ],
)
def test_mistakes_are_named_and_passwords_are_not_shown(keys, message):
    with pytest.raises(InputError, match=message) as refusal:
        runtime(**keys)
    assert "hunter2" not in str(refusal.value)


def test_the_guides_runtime_is_sound():
    section = re.search(r"```yaml\n(runtime):(.*?)```", GUIDE, re.S)
    assert load_space(space_in("unused"), ["=".join(section.groups())]).runtime.pip


@pytest.fixture
def source():
    asked = []

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            time.sleep(0.2)  # while the other workers come
            self.send_response(200)
            self.end_headers()
            self.wfile.write(gzip.compress(b"rows") if self.path.endswith(".gz") else b"rows")

    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_data_is_downloaded_once_however_many_workers_ask(source, monkeypatch):
    (url, asked), guide = source, {}
    exec(re.search(r"```python\n# data.py\n(.*?)```", GUIDE, re.S)[1], guide)
    monkeypatch.setitem(fashion_data.SHA256, "set", hashlib.sha256(b"rows").hexdigest())
    with ThreadPoolExecutor(4) as workers:
        assert set(workers.map(guide["corpus"].__wrapped__, [f"{url}/text"] * 4)) == {"rows"}
        (path,) = set(workers.map(fashion_data.download, ["set"] * 4, [url] * 4))
    assert gzip.decompress(path.read_bytes()) == b"rows" and asked == ["/text", "/set.gz"]
