"""Opens fedring's pages in Debian's Chromium."""

import shutil

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)

NASTY = '</script><img src=x onerror="document.title=1"><!--<script>\x9b\u202e\\"\n\x1b[2J'


def browser_pages():
    """Opens an address in a browser that reaches nothing but loopback. No page may ask for more, or have an error.

    Forked trainers inherit the browser's pipes, so a test lists this fixture before the one that ends the trainers.
    """
    faults = []
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)

        def open_page(url, **options):
            page = browser.new_page(**options)
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page.goto(url)
            return page

        yield open_page
        browser.close()
    assert not faults


def curves_on(page):
    return page.evaluate(
        """[...document.querySelectorAll("#curves canvas")].map((canvas) => Object.fromEntries(
        Chart.getChart(canvas).data.datasets.map(({label, data}) => [label, data.map(({x, y}) => [x, y])])))"""
    )
