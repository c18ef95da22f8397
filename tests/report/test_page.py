"""The report, as it looks in a browser."""

import re
import shutil
from contextlib import closing

import imageio.v2 as imageio
import numpy as np
import pytest

from rlhf_ray import write_report
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.store import Store
from rlhf_ray.feedback.team import Team
from tests.browser import SCREENS, assert_on_screen, launch_browser, open_link
from tests.report.test_report import made_up_run
from tests.support import episode

MARKUP = "<img src=x>Ann"
TAUGHT = {
    "taught": True,
    "rankings_fitted": 3,
    "predicts_answers": True,
    "held_out_accuracy": 0.9,
    "preferred_to_earlier": 1.0,
    "teacher_score": None,
    "memory_would_help": False,
}


def taught_run(path):
    """By two people, at one of its two interventions, in a tiny env that only ever pays."""
    run = made_up_run(path, 2_000, teacher="human")
    run.save_summary(run.summary | TAUGHT | {"trust": {MARKUP: 1.0, "Bo": 0.4}})
    history = re.sub(r'(/return": )-', r"\1", run.history_path.read_text())
    second_phase = '{"env_steps": 3000, "offline/return_before": 1, "offline/return_after": 9}\n'
    asking_nothing = '{"env_steps": 3000, "feedback/intervention": 2}\n'
    run.history_path.write_text(history + second_phase + asking_nothing)
    with closing(Store(run.feedback_path)) as store:
        for key in "abc":
            store.add_query(Query(key, 1_500, (episode([0, 1], [1]),) * 2))
            store.add_answer(Answer(key, MARKUP, (1, 2), seconds=4))
        store.add_answer(Answer("a", "Bo", (1, 2), seconds=8))
        store.add_answer(Answer("b", "Bo", None, seconds=10))
        Team(store.database).leave_out("Bo")
    imageio.mimwrite(run.video_path, np.full((3, 32, 48, 3), 200, np.uint8))
    return run


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    write_report([taught_run(folder / "taught")], folder / "one.html")
    settings = {"quick": {}, "slow": {"n_step": 7, "gamma": 0.5, "batch_size": 9, "tau": 0.9}}
    runs = [
        made_up_run(folder / f"{name}-{seed}", steps + seed, seed=seed, **settings[name])
        for name, steps in (("quick", 2_000), ("slow", 6_000))
        for seed in range(10, 16)
    ]
    write_report(runs, folder / "several.html")
    return folder


@pytest.fixture(scope="module")
def look(reports):
    pages = {}

    def look(name, screen="laptop"):
        if screen not in pages:
            pages[screen] = open_link(browser, "about:blank", **SCREENS[screen])
        pages[screen].emulate_media(color_scheme="light")
        pages[screen].goto((reports / f"{name}.html").as_uri())
        return pages[screen]

    with launch_browser() as browser:
        yield look
        for page in pages.values():
            page.context.close()


def table(page, title):
    """Its header, then its rows."""
    rows = page.locator(f"table[aria-label='{title}'] tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", ["one", "several"])
def test_plots_can_be_read_and_nothing_is_off_to_the_side(look, name, screen):
    page = look(name, screen)
    sizes = page.locator("svg text").evaluate_all(
        """all => all.map(text => {
            const { a, b } = text.getScreenCTM();
            return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
        })"""
    )
    assert min(sizes) >= 11
    width = SCREENS[screen]["viewport"]["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if name == "one":
        assert_on_screen(page, "h2:text-is('Taught: yes.')", "p:has-text('in 100% of pairs')")
    else:
        verdict = "td:text-is('quick-* is better')"
        page.locator(verdict).evaluate("cell => scrollBy(0, cell.getBoundingClientRect().top - 9)")
        assert_on_screen(page, verdict)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_plots_follow_the_theme(look, scheme):
    page = look("several")
    page.emulate_media(color_scheme=scheme)

    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{style}")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])

    paper = brightness("html", "backgroundColor")
    assert (paper < 50) == (scheme == "dark")
    for ink in (("td", "color"), ("p", "color"), ("svg text", "fill")):
        assert abs(brightness(*ink) - paper) > 130, ink


@pytest.mark.parametrize("screen", SCREENS)
def test_a_small_video_is_enlarged_and_clear_of_its_controls(look, screen):
    page = look("one", screen)
    page.wait_for_function("() => document.querySelector('video').videoWidth === 48")
    video = page.locator("video")
    video.evaluate("video => video.scrollIntoView({ block: 'center' })")
    assert_on_screen(page, "video")
    pixels = imageio.imread(video.screenshot())[..., :3]
    [rows] = np.nonzero((abs(pixels[:, pixels.shape[1] // 4] - 200.0) < 20).all(axis=1)[:100])
    box = video.bounding_box()
    picture_height = box["width"] * 32 / 48
    assert rows[0] < 5, "the picture is at the top"
    assert 200 < picture_height < box["height"] - 65


def test_methods_that_differ_in_many_settings_go_by_their_folders(look, reports):
    page = look("several")
    assert page.locator(".legend span").all_inner_texts() == ["quick-*", "slow-*"]
    _, _, (name, folders, settings) = table(page, "Methods")
    assert name == "slow-*"
    assert folders.split(", ") == [str(reports / f"slow-{seed}") for seed in range(10, 16)]
    assert set(settings.split(", ")) == {"n_step=7", "gamma=0.5", "batch_size=9", "tau=0.9"}
    assert "n_step=7" in (reports / "several.csv").read_text(), "programs may read its names"


def test_folders_with_one_name_are_told_apart(look, reports):
    copies = [
        shutil.copytree(reports / f"{name}-10", reports / name / "run")
        for name in ("quick", "slow")
    ]
    write_report(copies, reports / "alike.html")
    assert look("alike").locator(".legend span").all_inner_texts() == ["quick/run", "slow/run"]


def test_only_interventions_that_asked_are_marked(look):
    assert look("one").locator("svg").first.locator(".asked use").count() == 1
    page = look("several")
    assert page.locator(".asked use").count() == 0
    assert "Triangles" not in page.inner_text("body")


def test_queries_are_called_queries(look):
    page = look("one")
    assert dict(zip(*table(page, "Results"), strict=True))["Queries"] == "3"
    assert not re.search(r"\blabels?\b", page.inner_text("body"), re.IGNORECASE)


def test_steps_to_0_are_given_only_for_returns_that_start_below_it(look):
    assert table(look("one"), "Env steps")[0] == ["Greedy, to 200 (solved)", "Training, to 200"]
    assert "Greedy, to 0" in table(look("several"), "Env steps")[0]


def test_a_single_run_has_no_intervals(look):
    of_several_runs = r"interval|\bbands?\b|\bmeans?\b|\d to [-+]?\d"
    assert re.search(of_several_runs, look("several").inner_text("body"))
    page = look("one")
    assert not re.search(of_several_runs, page.inner_text("body"), re.IGNORECASE)
    assert table(page, "Offline phases")[-1] == ["after intervention 1", "+3.0"]


def test_labellers_are_listed_and_their_names_stay_text(look, reports):
    page = look("one")
    assert table(page, "Labellers") == [
        ["Labeller", "Answers", "Can't tell", "Median seconds", "Agreement", "Trust"],
        [MARKUP, "3", "0", "4.0", "100%", "100%"],
        ["Bo (left out)", "2", "1", "9.0", "100%", "40%"],
    ]
    assert page.locator("img").count() == 0
    assert table(look("several"), "Labellers") == []
    write_report([reports / "taught", reports / "quick-10"], reports / "mixed.html")
    assert table(look("mixed"), "Labellers")[1][:2] == [MARKUP, str(reports / "taught")]
