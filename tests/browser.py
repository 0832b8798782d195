"""Chromium, for the tests of our pages."""

import os
import shutil
from contextlib import contextmanager

import pytest


def give_up(reason):
    (pytest.fail if os.environ.get("YOLOV1_REQUIRE_BROWSER") else pytest.skip)(reason)


@contextmanager
def chromium(*flags):
    """It can reach this machine alone."""
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := next(filter(None, programs), None)):
        give_up("chromium is not on the PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("playwright is not installed")
    offline = "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", *offline, *flags]
        browser = playwright.chromium.launch(executable_path=program, args=arguments)
        yield browser
        browser.close()
