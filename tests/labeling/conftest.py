import pytest

from tests.browser import launch_browser
from tests.labeling.support import Site


@pytest.fixture(scope="module")
def _chromium():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    """Chromium. A script error in any page fails the test."""
    errors = []

    def watch(context):
        context.on("weberror", lambda error: errors.append(error.error))

    _chromium.on("context", watch)
    yield _chromium
    _chromium.remove_listener("context", watch)
    for context in _chromium.contexts:
        context.close()
    assert not errors


@pytest.fixture
def serve(tmp_path):
    sites = []

    def serve(queries=1, clips=3, **settings):
        sites.append(Site(tmp_path / f"run-{len(sites)}", queries, clips, **settings))
        return sites[-1]

    yield serve
    for site in sites:
        site.cut_off()
