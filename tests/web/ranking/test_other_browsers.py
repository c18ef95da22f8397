"""The ranking view in Firefox and WebKit."""

import pytest

from tests.support import wait_for
from tests.web.other_browsers import firefox, webkit
from tests.web.support import filmed_query, ranks_as_shown

CLIPS = "[...document.querySelectorAll('#clips video')]"


@pytest.mark.parametrize("launch", [firefox, webkit])
def test_clips_play_and_are_ranked_by_keys_and_clicks_and_an_answer_is_changed(
    serve, launch, tmp_path
):
    site = serve(clips=3)
    site.store.add_query(*filmed_query("pair", 2))

    def shown(clips):
        is_playing = f"{CLIPS}.filter(v => v.videoWidth && v.currentTime).length === {clips}"
        wait_for(lambda: page.evaluate(is_playing))
        return page.evaluate(f"{CLIPS}.map(v => Math.round(2 * v.duration) - 2)")

    def newest_ranks(positions, revision=0):
        def find():
            same = (each for each in site.store.answers() if len(each.ranks) == len(positions))
            return next((each for each in same if each.revision == revision), None)

        return ranks_as_shown(wait_for(find), positions)

    with launch(tmp_path) as page:
        page.open(site.link)
        three = shown(3)
        controls = "[...document.querySelectorAll('.pick, #submit')]"
        bottoms = f"{controls}.map(each => each.getBoundingClientRect().bottom)"
        # The clips are fitted just before the next frame is drawn.
        wait_for(lambda: max(page.evaluate(bottoms)) <= page.evaluate("innerHeight"))
        page.type("3=12\n")
        assert newest_ranks(three) == [1.5, 3, 1.5]

        two = shown(2)
        page.click(".tile:nth-child(2) .pick")
        page.click("#submit")
        assert newest_ranks(two) == [2, 1]

        wait_for(lambda: page.evaluate("document.title") != "● Clips to rank")
        page.click("#back")
        assert shown(2) == two
        page.click("#left")
        page.type("\n")
        assert newest_ranks(two, revision=1) == [1, 2]
