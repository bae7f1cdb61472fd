import contextlib
import subprocess
import sys

import psutil

from tests.sweeps import wait_for

DRIVER = """
import os, signal, subprocess
from tune.backends.ray.reaper import reaping
with reaping() as marks:
    for env in (os.environ | marks, None):
        print(subprocess.Popen(["sleep", "600"], env=env).pid, flush=True)
    signal.pause()
"""


def test_only_marked_processes_end_with_a_killed_driver():
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdout=subprocess.PIPE) as driver:
        marked, other = (psutil.Process(int(driver.stdout.readline())) for _ in range(2))
        driver.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: marked.status() == psutil.STATUS_ZOMBIE)
    assert other.status() == psutil.STATUS_SLEEPING
    other.kill()
