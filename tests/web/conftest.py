import pytest

from tests.browser import SCREENS, launch_browser, script_errors
from tests.web.support import Site


@pytest.fixture(scope="module")
def _chromium():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    """Chromium. A script error in any page fails the test."""
    script_errors.clear()
    yield _chromium
    for context in _chromium.contexts:
        context.close()
    assert not script_errors


@pytest.fixture(params=SCREENS)
def screen(request):
    return SCREENS[request.param]


@pytest.fixture
def serve(tmp_path):
    sites = []

    def serve(queries=1, clips=3, **settings):
        sites.append(Site(tmp_path / f"run-{len(sites)}", queries, clips, **settings))
        return sites[-1]

    yield serve
    for site in sites:
        site.page.wait_until_ready()  # Gradio must not build two apps at once
        site.cut_off()
