"""The recording page, as fingers and poor connections meet it."""

import re
import shlex
import string

import pytest
from playwright.sync_api import expect

from rlhf_ray import Run
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.web.recording import game as game_module
from rlhf_ray.web.recording.socket import FRAMES_IN_FLIGHT
from tests.browser import SCREENS, assert_on_screen, open_link
from tests.support import cli, running, wait_for
from tests.web.recording.test_game import make_game, served, wait_for_phase
from tests.web.test_commands import press_ctrl_c, printed_link

ENDLESS = {
    "env": "tests.toy_envs:Line",
    "env_kwargs": {"fault": "never ends"},
    "max_episode_steps": 100_000,
}
MANY_KEYS = ",".join(f"{key}=0:{n / 30}" for n, key in enumerate(string.ascii_lowercase[:22]))
# The server hears of no frame, as if none arrived. `recover` delivers the news.
STALL = """() => {
    const send = WebSocket.prototype.send, late = [];
    WebSocket.prototype.send = function (text) {
        text === "seen" ? late.push(this) : send.call(this, text);
    };
    window.recover = () => {
        WebSocket.prototype.send = send;
        for (const socket of late) socket.send("seen");
    };
}"""


@pytest.fixture(autouse=True)
def _no_countdown(monkeypatch):
    monkeypatch.setattr(game_module, "COUNTDOWN_SECONDS", 0)


def spot(page, selector):
    """Taps or clicks where that is now, whatever is there by then."""
    box = page.locator(selector).bounding_box()
    press = page.touchscreen.tap if page.evaluate("navigator.maxTouchPoints") else page.mouse.click
    return lambda: press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_a_second_tap_decides_nothing_and_a_decision_can_be_undone(tmp_path, browser, screen):
    game = make_game(tmp_path, **ENDLESS)
    with served(game) as link:
        page = open_link(browser, link, **screen)
        wait_for_phase(page, "ready")
        spot(page, "#start")()
        expect(page.locator("#score")).to_have_text(re.compile("^[1-9]"))
        tap = spot(page, "#pause")
        for phase in ("paused", "playing", "paused"):
            tap()
            wait_for_phase(page, phase)
        steps = game.unsaved_steps

        for choice, kept in (("#discard", []), ("#keep", [steps])):
            tap = spot(page, choice)
            tap()
            wait_for_phase(page, "ready")
            tap()
            assert [len(read_episodes(str(file))[0]) for file in tmp_path.iterdir()] == kept
            spot(page, "#undo")()
            wait_for_phase(page, "review")
            assert (game.unsaved_steps, list(tmp_path.iterdir())) == (steps, [])
            expect(page.locator("#recorded")).to_contain_text("0 episodes")
        spot(page, "#keep")()
        wait_for_phase(page, "ready")
    assert [len(episode) for episode in read_episodes(str(tmp_path))] == [steps]


@pytest.mark.parametrize(
    ("env", "keys", "count"), [("Taxi-v3", None, 6), ("tests.robot_envs:Puck", MANY_KEYS, 22)]
)
def test_the_game_and_every_key_are_in_reach(tmp_path, browser, env, keys, count):
    with served(make_game(tmp_path, keys=keys, env=env)) as link:
        for screen, options in SCREENS.items():
            page = open_link(browser, link, **options)
            wait_for_phase(page, "ready")
            assert_on_screen(page, ".screen", "#phase", ".key", "#commands button:visible")
            boxes = [key.bounding_box() for key in page.locator(".key").all()]
            assert len(boxes) == count
            assert min(min(box["width"], box["height"]) for box in boxes) >= 40, screen
            assert page.locator("#picture").bounding_box()["height"] >= 200, screen
            page.context.close()


def test_the_game_waits_for_a_stalled_connection_and_then_pauses(
    tmp_path, browser, screen, monkeypatch
):
    monkeypatch.setattr(game_module, "_PAUSE_AFTER", 1_000)
    game = make_game(tmp_path, **ENDLESS)
    with served(game) as link:
        page = open_link(browser, link, **screen)
        wait_for_phase(page, "ready")
        page.keyboard.press("Enter")
        wait_for_phase(page, "playing")
        page.evaluate(STALL)
        before = game.unsaved_steps
        wait_for(lambda: game._stalled_seconds > 2.5)  # time for 25 steps
        held_at = game.unsaved_steps
        assert held_at - before <= FRAMES_IN_FLIGHT + 15
        page.keyboard.type("012" * 3)
        monkeypatch.setattr(game_module, "_PAUSE_AFTER", game._stalled_seconds + 1)
        wait_for(lambda: game._phase == "paused")
        page.evaluate("recover()")
        expect(page.locator("#phase")).to_have_text("The connection stalled. Paused")
        assert_on_screen(page, "#phase")
        assert game.unsaved_steps == held_at

        monkeypatch.setattr(game_module, "_PAUSE_AFTER", 1_000)
        page.keyboard.press("Enter")
        wait_for(lambda: game.unsaved_steps > held_at + 2 * FRAMES_IN_FLIGHT)


def test_keys_reach_the_game_after_the_speed_menu_and_after_a_pause(tmp_path, browser, screen):
    game = make_game(tmp_path, keys="left=0,up=2,none=1", **ENDLESS)
    with served(game) as link:
        page = open_link(browser, link, **screen)
        picture, menu = page.locator("#picture"), page.locator("#speed")

        def choose(speed):
            menu.focus()
            menu.select_option(speed)

        wait_for_phase(page, "ready")
        choose("0.5")
        page.keyboard.press("Enter")
        wait_for_phase(page, "playing")
        choose("0.75")
        page.keyboard.down("ArrowUp")
        expect(picture).to_have_attribute("data-action", "2")
        assert (menu.input_value(), game._speed) == ("0.75", 0.75)

        page.keyboard.press("Escape")
        wait_for_phase(page, "paused")
        steps = game.unsaved_steps
        page.keyboard.press("Enter")
        wait_for(lambda: game.unsaved_steps > steps)
        assert game._play.actions[steps] == 2, "the key is still down"


def test_the_printed_command_trains_on_an_env_with_no_reward(tmp_path, browser, screen):
    demos, log, run = tmp_path / "my demos", tmp_path / "log", Run(tmp_path / "run")
    env = ("--env", "tests.toy_envs:Line", "--set", "env_kwargs={pays: none}")
    options = ("--out", demos, "--keys", "right=2,none=wait")
    with running(log, "record", *env, *options, start_new_session=True) as record:
        page = open_link(browser, printed_link(log, record, "Play here"), **screen)
        wait_for_phase(page, "ready")
        for key in ("Enter", *["ArrowRight"] * 20):
            page.keyboard.press(key)
        wait_for_phase(page, "review")
        page.keyboard.press("Enter")
        expect(page.locator("#recorded")).to_contain_text("1 episode")
        assert press_ctrl_c(record) == 0

    _, *printed = shlex.split(re.search("To learn from them: (.*)", log.read_text())[1])
    briefly = shlex.split("--steps 0 --max-queries 0 --set pretrain_updates=8 --num-env-runners 0")
    teacher = ("--teacher", "tests.toy_envs:prefers_the_target")
    trained = cli(*printed, *briefly, *teacher, "--out", run.path)
    assert trained.returncode == 0, trained.stderr
    assert run.summary["finished"] and run.summary["updates"] >= 8
    assert (str(run.config.demos), run.config.uses_env_reward) == (str(demos), False)
