"""Headless Chromium, for tests marked `browser`."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

# The Makefile looks for the same names.
NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "Found no Chromium: put one on PATH, or set CHROMIUM to its full path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@contextmanager
def open_page(browser, url, width=1100, height=900):
    """Fails, on leaving, after a console error, a script error, a dialog or an outside request.

    A request is outside if it goes to another origin or, from a file, to any other file.
    """
    problems = []

    def is_outside(other):
        if url.startswith("file:"):
            return other != url
        return urlsplit(other)[:2] != urlsplit(url)[:2]

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    def check_console(message):
        if message.type == "error":
            problems.append(f"console error: {message.text}")

    def dismiss(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(viewport={"width": width, "height": height}) as context:
        context.route(is_outside, refuse)
        page = context.new_page()
        page.on("console", check_console)
        page.on("dialog", dismiss)
        page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
        page.goto(url)
        yield page
    assert not problems, problems
