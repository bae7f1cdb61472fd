"""A real Chromium, whose pages can reach only loopback and tell what went wrong in them."""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.sweeps import Command

QUIET = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]  # fmt: skip


@contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Install chromium, or give its path in CHROMIUM."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def ui(folder, *words):
    """Yields `tune.ui`, with its `address`, and that without the token as `root`."""
    command = Command("ui", "port=0", *words, cwd=folder)
    try:
        (command.address,) = command.wait_until(lambda: re.findall(r"^http://\S+\n", command.output, re.M))
        command.address = command.address.strip()
        command.root, command.token = re.fullmatch(r"(http://[^/]+/).*token=(\w+)", command.address).groups()
        yield command
    finally:
        command.process.kill()


class Tab:
    def __init__(self, browser, width=1400, height=900):
        self.page = page = browser.new_page(viewport={"width": width, "height": height})
        self.errors, self.requests = [], []
        page.set_default_timeout(90_000)
        page.on(
            "console",
            lambda message: (
                message.type == "error" and self.errors.append(f"{message.location['url']}: {message.text}")
            ),
        )
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on(
            "dialog", lambda dialog: (self.errors.append(f"a dialog: {dialog.message}"), dialog.dismiss())
        )
        # Asked for its providers, MLflow's assistant would have the server look for them.
        # Not with `page.route`, which turns off the browser's cache.
        devtools = page.context.new_cdp_session(page)
        devtools.send("Network.enable")
        devtools.send("Network.setBlockedURLs", {"urls": ["*/mlflow/assistant/*"]})
        page.on("request", lambda request: self.requests.append(request))

    @property
    def hosts(self):
        return {urlsplit(request.url).hostname for request in self.requests} - {None}
