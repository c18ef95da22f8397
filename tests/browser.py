"""Drive the page in headless Chromium.

    with launch_browser() as browser:
        page = open_link(browser, link)  # each call is a labeller of its own
        wait_until_playing(page, clips=5)
        submit_ranking(page, "31=524")  # clip numbers as shown, best first

Clips are shown shuffled: a stored answer's `display_order[n - 1]` is the clip shown as number n.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 90_000  # generous, for a loaded machine: no test waits this long when it passes
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*, EXCLUDE localhost",
]
_PHONE = {"is_mobile": True, "has_touch": True}
SCREENS = {
    "laptop": {"viewport": {"width": 1280, "height": 800}},
    "upright": {"viewport": {"width": 390, "height": 844}, **_PHONE},
    "sideways": {"viewport": {"width": 740, "height": 360}, **_PHONE},
}
script_errors = []  # uncaught in any page
_running = []  # Playwright allows one instance per thread


@contextmanager
def launch_browser():
    """Chromium from $CHROMIUM or the PATH. Without one this fails, so no test is skipped unseen."""
    if _running:
        yield _running[0]
        return
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if not path or not Path(path).exists():
        raise RuntimeError("The browser tests need Chromium: install it, or set CHROMIUM to it.")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        _running.append(playwright.chromium.launch(executable_path=path, args=_OFFLINE))
        try:
            yield _running[0]
        finally:
            _running.pop().close()


def new_page(browser, **options):
    """A blank page with storage of its own. `options` are those of Playwright's `new_context`."""
    page = browser.new_context(**options).new_page()
    page.context.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: script_errors.append(error))
    return page


def open_link(browser, link, **options):
    page = new_page(browser, **options)
    page.goto(link)
    return page


def press(page, name):
    """A button, with a finger where the screen takes one."""
    within = page.get_by_role("dialog") if page.get_by_role("dialog").count() else page
    button = within.get_by_role("button", name=name, exact=True)
    button.tap() if page.evaluate("navigator.maxTouchPoints") else button.click()


def assert_on_screen(page, *selectors):
    """All that they match is wholly in view, with no scrolling and nothing on top of it."""
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    for selector in selectors:
        expect(page.locator(selector).first).to_be_visible()
        are_in_view = page.locator(selector).evaluate_all(
            """all => all.map(element => {
                const { left, top, right, bottom } = element.getBoundingClientRect();
                const onTop = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
                return left > -1 && top > -1 && right < innerWidth + 1 && bottom < innerHeight + 1
                    && (element.contains(onTop) || Boolean(onTop?.contains(element)));
            })"""
        )
        assert all(are_in_view), (selector, are_in_view)


def wait_until_playing(page, clips):
    """Wait until a query with that many clips is on screen, and each has been seen to move."""
    page.wait_for_function(
        """clips => {
            const videos = [...document.querySelectorAll("#clips video")];
            return videos.length === clips && videos.every(v => v.videoWidth && v.played.length);
        }""",
        arg=clips,
    )


def submit_ranking(page, ranking):
    """Type a ranking such as "31=524", or "?" for can't tell. Returns once it is on disk."""
    page.keyboard.type(ranking)
    expect(page.locator("#submit")).to_be_enabled()
    with page.expect_response("**/api/answer") as reply:
        page.keyboard.press("Enter")
    assert reply.value.ok, reply.value.status
