"""What we lean on in Python's standard library."""

import argparse
import importlib.util
import inspect
import logging
import logging.handlers
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader

import pytest

from tune.compat import stdlib
from tune.system.sources import PinnedSources


def import_by_path(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_parser_lists_its_arguments_and_defaults():
    parser = argparse.ArgumentParser(add_help=False)
    action = parser.add_argument_group().add_argument("--lr")
    parser.set_defaults(seed=1)
    assert (stdlib.parser_actions(parser), stdlib.parser_defaults(parser)) == ([action], {"seed": 1})


def test_parse_args_goes_through_the_patch(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sweep", "space=lr.yaml"])
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", default="1")
    with stdlib.hiding_command_line(LookupError):
        assert (parser.parse_args().lr, parser.parse_args(["--lr=2"]).lr) == ("1", "2")
        parser.add_argument("data")
        with pytest.raises(LookupError):
            parser.parse_args()
    assert "error" not in vars(parser)


def test_an_import_and_inspect_see_the_pinned_source(tmp_path, monkeypatch):
    monkeypatch.setattr(SourceFileLoader, "get_code", SourceFileLoader.get_code)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    path, sources = tmp_path / "mine.py", PinnedSources(tmp_path / "pinned")
    path.write_text("def f(): return 22\n")
    sources.add({path: b"def f(): return 1\n"})
    stdlib.import_pinned(sources)
    assert import_by_path(path).f() == 22  # run by its path, it is data such as a generated config
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)
    del sys.modules["mine"]
    function = importlib.import_module("mine").f
    assert (function(), inspect.getsource(function)) == (1, "def f(): return 1\n")
    assert sources.edited == {path}


def test_a_logger_with_no_handler_reaches_ours():
    handler, ours = logging.handlers.BufferingHandler(9), logging.getLogger("compat.ours")
    with stdlib.logging_only_to(ours, handler):
        ours.warning("ours")
        logging.Logger("alone").warning("theirs")
    assert [record.msg for record in handler.buffer] == ["ours", "theirs"]


def test_signal_still_refuses_a_thread_and_can_be_replaced():
    with ThreadPoolExecutor() as thread, pytest.raises(ValueError, match="main thread"):
        thread.submit(signal.signal, signal.SIGUSR1, signal.SIG_DFL).result()
    with stdlib.replacing_signal_functions(max, abs):
        assert (signal.signal, signal.getsignal) == (max, abs)
