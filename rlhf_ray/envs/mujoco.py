"""MuJoCo's envs: dm_control's through Shimmy, and pictures on a machine with no screen."""

import logging
import os
import sys
from contextlib import redirect_stdout
from ctypes.util import find_library
from functools import cache
from importlib import import_module, reload
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from rlhf_ray.errors import UserError

DM_CONTROL = "dm_control/"
_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}
_NO_PICTURES = "off"  # MuJoCo and dm_control both know this word


@cache
def choose_renderer() -> None:
    """MuJoCo reads this as it is imported, and by default wants a screen."""
    has_screen = sys.platform != "linux" or "DISPLAY" in os.environ
    if "MUJOCO_GL" not in os.environ and not has_screen and find_spec("mujoco"):
        found = (name for name, library in _LIBRARIES.items() if find_library(library))
        # dm_control has made its own choice if it was imported first, as RLlib does.
        chosen = os.environ.get("PYOPENGL_PLATFORM")
        os.environ["MUJOCO_GL"] = chosen if chosen in _LIBRARIES else next(found, _NO_PICTURES)
    if "triton" not in sys.modules and find_spec("triton"):
        _keep_triton_from_crashing()
    # Left to itself, dm_control takes GLFW wherever X's libraries are, even with no screen.
    renderers = sys.modules.get("dm_control._render")
    if renderers and not has_screen and renderers.BACKEND == "glfw":
        reload(renderers)


def _keep_triton_from_crashing() -> None:
    """torch imports Triton unasked. Loaded after OSMesa, it takes that one's LLVM and crashes."""
    loaded = "OpenGL.osmesa" in sys.modules
    if not loaded and os.environ.get("MUJOCO_GL") != "osmesa":
        return
    if not loaded and find_library("cuda"):  # with no driver it is of no use, and slow to load
        import_module("triton")
    else:
        sys.modules["triton"] = None  # type: ignore[assignment]


def _model(env: gym.Env) -> Any:
    """Its MjModel, if it has one."""
    bare = env.unwrapped
    model = getattr(getattr(bare, "physics", bare), "model", None)
    return model if type(model).__name__ == "MjModel" else None


def check_can_draw(env: gym.Env) -> None:
    """Without a renderer, a MuJoCo env's error doesn't say what is missing."""
    if os.environ.get("MUJOCO_GL") == _NO_PICTURES and _model(env):
        raise UserError(
            "MuJoCo needs OSMesa to draw with no screen: install it, as with "
            "`apt-get install libosmesa6`, and leave MUJOCO_GL unset."
        )


def draw_plainly(env: gym.Env) -> None:
    """On a CPU, shadows, reflections and smoothed edges take most of a frame's time."""
    if os.environ.get("MUJOCO_GL") == "osmesa" and (model := _model(env)):
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.light_castshadow[:] = model.mat_reflectance[:] = 0


def missing_extra(name: str) -> UserError:
    return UserError(f"{name} needs the mujoco extra: pip install 'rlhf-ray[mujoco]'.")


def _is_news(record: logging.LogRecord) -> bool:
    """dm_control's own models use attributes that MuJoCo warns of at every load."""
    return "is deprecated" not in record.getMessage()


def make_dm_control(env_id: str, **arguments: Any) -> gym.Env:
    """Seen by the camera that follows the body, at its true frame rate and with its time limit."""
    choose_renderer()
    if not find_spec("dm_control") or not find_spec("shimmy"):
        raise UserError(
            f"{env_id} needs the mujoco extra and dm_control: "
            "pip install 'rlhf-ray[mujoco]' && pip install --no-deps dm-control"
        )
    with redirect_stdout(None):  # Shimmy warns that the mazes, which need labmaze, are missing
        import_module("shimmy")
    logging.getLogger("absl").addFilter(_is_news)
    env: Any = gym.make(env_id, disable_env_checker=True, **arguments).unwrapped
    if env.physics.model.ncam:
        env.render_kwargs = {"camera_id": 0} | env.render_kwargs
    # Shimmy gives the length of a step in milliseconds.
    env.metadata = env.metadata | {"render_fps": 1 / env.dt}
    limit = getattr(env, "_step_limit", float("inf"))
    env.max_episode_steps = round(limit) if limit < float("inf") else None
    return env
