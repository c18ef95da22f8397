"""Recording, with the game in this process."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from rlhf_ray.api.recording import record_demonstrations
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.keys import key_map
from rlhf_ray.envs.play import play_episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.web.access.address import bind
from rlhf_ray.web.access.tokens import OWNER, Access
from rlhf_ray.web.recording import game as game_module
from rlhf_ray.web.recording.game import Command, Game
from rlhf_ray.web.recording.saved import SavedEpisodes
from rlhf_ray.web.recording.socket import GameSocket
from rlhf_ray.web.server import Server
from tests.browser import open_link


def make_game(out, speed=1, keys=None, **settings):
    env = Env(Config(**settings), render=True)
    return Game(env, key_map(env, keys), SavedEpisodes(out, env.spaces), speed)


@contextmanager
def served(game):
    screen, access, listener = GameSocket(game), Access(Database(None)), bind("127.0.0.1", 0)
    server = Server(listener, access, screen.routes)
    thread = threading.Thread(target=game.run, args=(screen.show,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{access.issue(OWNER)}/"
    finally:
        game.commands.put(None)
        thread.join()
        server.stop()


def wait_for_phase(page, phase):
    expect(page.locator("#picture")).to_have_attribute("data-phase", phase)


def test_a_turn_based_game_survives_a_reload_and_saves_only_what_is_kept(tmp_path, browser):
    settings = {"env": "FrozenLake-v1", "env_kwargs": {"is_slippery": False}}
    out = tmp_path / "demos.json"
    with served(make_game(out, **settings)) as link:
        page = open_link(browser, link)
        wait_for_phase(page, "ready")
        for key in ("Enter", "ArrowDown", "ArrowRight"):  # into a hole
            page.keyboard.press(key)
        wait_for_phase(page, "review")
        page.keyboard.press("Backspace")
        wait_for_phase(page, "ready")
        assert not out.exists()

        for key in ("Enter", "ArrowDown", "x", "ArrowDown"):
            page.keyboard.press(key)
        expect(page.locator("#score")).to_contain_text("2 steps")
        page.reload()
        wait_for_phase(page, "paused")
        page.get_by_role("button", name="Go on").click()
        for label in ("Right", "Down", "Right", "Right"):
            page.get_by_role("button", name=label).click()
        wait_for_phase(page, "review")
        page.keyboard.press("Enter")
        expect(page.locator("#recorded")).to_have_text("1 episode · 0.03 min recorded")

        [episode] = read_episodes(str(out), Env(Config(**settings)).spaces)
        assert episode.actions.tolist() == [1, 1, 2, 1, 2, 2]
        assert episode.observations.argmax(axis=1).tolist() == [0, 4, 8, 9, 13, 14, 15]
        assert (episode.total_reward, episode.terminated) == (1, True)

        open_link(browser, link)
        expect(page.locator("#warning")).to_contain_text("moved to another tab")


def test_the_game_needs_its_token_and_refuses_nonsense(tmp_path):
    with served(make_game(tmp_path, env="CartPole-v1")) as link:
        address = link.replace("http", "ws") + "api/play"
        with pytest.raises(InvalidStatus):
            connect(address.replace("/api", "0/api"), proxy=None)
        for nonsense in ('{"do": "speed", "speed": 0}', b"\0", " " * 5_000):
            with connect(address, proxy=None) as socket, pytest.raises(ConnectionClosed):
                socket.send(nonsense)
                while True:
                    socket.recv(timeout=60)


@pytest.mark.parametrize("speed", [1, 0.5])
def test_steps_keep_to_the_frame_rate_and_the_shortest_tap_counts(tmp_path, monkeypatch, speed):
    game = make_game(tmp_path, speed, env="MountainCar-v0", max_episode_steps=30)
    script = [
        (0, Command(do="start")),
        (3.51, Command(do="keys", keys=["right"])),
        (3.511, Command(do="keys", keys=[])),
        (3.512, Command(do="keys", keys=["left"])),
        (3.513, Command(do="keys", keys=[])),
        (10, Command(do="keep")),
        (11, None),
    ]
    clock, first_seen = SimpleNamespace(now=0, monotonic=lambda: clock.now), {}

    def next_command(timeout):
        if timeout is not None and clock.now + timeout < script[0][0]:
            clock.now += timeout
            raise game_module.queue.Empty
        clock.now, command = script.pop(0)
        return command

    monkeypatch.setattr(game_module, "time", clock)
    monkeypatch.setattr(game.commands, "get", next_command)
    game.run(lambda status, _: first_seen.setdefault(status["steps"], clock.now))

    [episode] = read_episodes(str(tmp_path), game.env.spaces)
    actions = episode.actions.tolist()
    assert [action for action in actions if action != 1] == [2, 0]
    assert first_seen[actions.index(2) + 1] == 3.51, "a press shows at once"
    assert (first_seen[1], first_seen[30]) == pytest.approx((3, 3 + 29 / 30 / speed))
    assert (episode.terminated, episode.truncated) == (False, True)


@pytest.mark.parametrize("name", ["folder", "new/file.json"])
def test_recording_adds_to_what_is_there_if_it_fits_the_env(tmp_path, name):
    env, out = Env(Config(env="CartPole-v1")), tmp_path / name
    played = [play_episode(env, lambda _: 0, seed) for seed in range(3)]
    for episode in played:
        SavedEpisodes(out, env.spaces).add(episode)

    assert SavedEpisodes(out, env.spaces).steps == sum(map(len, played))
    for read, episode in zip(read_episodes(str(out), env.spaces), played, strict=True):
        np.testing.assert_array_equal(read.observations, episode.observations)
    with pytest.raises(UserError, match="line 1"):
        SavedEpisodes(out, Env(Config(env="MountainCar-v0")).spaces)


def test_undo_outlasts_a_second_enter_and_takes_back_only_its_own_episode(tmp_path):
    game = make_game(out := tmp_path / "demos.json", env="FrozenLake-v1")

    def obey(*names):
        for name in names:
            game._obey(Command(do=name, keys=["down"]))

    obey("start", "keys", "pause", "keep")
    first = out.read_bytes()
    game._obey(Command(do="keys"))
    obey("start", "keys", "pause", "keep", "start", "pause")
    assert len(read_episodes(str(out))) == 2
    obey("undo")
    assert (out.read_bytes(), game.unsaved_steps) == (first, 1)

    obey("keep")
    SavedEpisodes(out, game.env.spaces).add(read_episodes(str(out), game.env.spaces)[0])
    obey("undo")
    assert len(read_episodes(str(out))) == 3
    assert game._status()["notice"].startswith("It stays saved")


def test_mistakes_are_caught_before_anyone_plays(tmp_path):
    config, notes = Config(env="CartPole-v1"), tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(UserError, match="Give --out a folder"):
        record_demonstrations(config, notes, PageOptions())
    with pytest.raises(UserError, match="--speed"):
        record_demonstrations(config, tmp_path, PageOptions(), speed=float("nan"))
    assert notes.read_text() == "mine"


def test_keys_held_together_set_each_dimension_of_a_continuous_action(tmp_path, browser):
    with served(make_game(tmp_path / "demos.json", 0.5, env="tests.robot_envs:Puck")) as link:
        page = open_link(browser, link)
        wait_for_phase(page, "ready")
        page.keyboard.down("ArrowLeft")
        page.keyboard.down("ArrowUp")
        page.keyboard.press("Enter")
        wait_for_phase(page, "review")
        page.keyboard.press("Enter")
        wait_for_phase(page, "ready")
    [saved] = read_episodes(str(tmp_path / "demos.json"))
    assert saved.actions.tolist() == [[-1, 2]] * 20


def test_a_key_that_the_mask_forbids_takes_no_step(tmp_path):
    game = make_game(tmp_path, env="Taxi-v3")
    game._obey(Command(do="start"))
    game._obey(Command(do="keys", keys=["d"]))  # nobody is aboard
    assert game.unsaved_steps == 0
    way = ("down", "up", "right", "left")[game.env.mask[0].argmax()]
    game._obey(Command(do="keys", keys=[way]))
    assert game.unsaved_steps == 1
