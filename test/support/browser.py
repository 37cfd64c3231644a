"""The page in real Chromium."""

import contextlib
import re
import shutil
import sys

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LAPTOP, TABLET = {"width": 1366, "height": 860}, {"width": 820, "height": 1180}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


def serve(fleet, *words, python=(sys.executable, "-m", "ros_offpolicy")):
    """Returns the job, and the address that it prints."""
    job = fleet.spawn(*python, "ui", *words, "--port", 0)
    return job, job.wait_until(lambda: re.search(r"http://\S+", job.output))[0]
