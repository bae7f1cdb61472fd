"""The checks for leftover processes must see the forks of a preloaded Python."""

import sys

import pytest

from tests.sweeps import Command, wait_for

LEAVES_A_CHILD = """
import os, time
if child := os.fork():
    print(child)
else:
    os.setsid()
    time.sleep(600)
# in a preloaded Python"""


@pytest.mark.slow
def test_a_process_that_a_command_leaves_behind_is_found(tmp_path):
    command = Command("-c", LEAVES_A_CHILD, cwd=tmp_path, program=sys.executable).finish()
    (left,) = command.processes()
    assert left.pid == int(command.output)
    left.kill()
    wait_for(lambda: not command.processes())
