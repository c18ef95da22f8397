"""Find a user's mistakes before Ray starts and before anything is written."""

from contextlib import closing

from rlhf_ray.cluster import check_address, in_submitted_job
from rlhf_ray.config import Config, PageOptions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Playthrough
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.feedback.simulated import RULES, find_rule
from rlhf_ray.feedback.store import Store
from rlhf_ray.hardware import NO_GPU, default_runner_count, has_local_gpu
from rlhf_ray.labeling.desk import check_page
from rlhf_ray.run_folder import Run

_TRIES = 5  # training outlives an env that raises now and then, so this must too


def check(config: Config, page: PageOptions, address: str | None) -> None:
    if config.feedback == "none" and not config.uses_env_reward and not config.demos:
        raise UserError(
            "With no feedback and env reward weight 0 there is nothing to learn from: drop one."
        )
    if config.teacher != "human":
        find_rule(config.teacher)
    if config.asks_people:
        check_page(page)
    check_address(address)
    learns_elsewhere = config.num_learners and (address or in_submitted_job())
    if config.device == "cuda" and not learns_elsewhere and not has_local_gpu():
        raise UserError(NO_GPU)
    _check_env(config)


def resolve(config: Config, env: Env) -> Config:
    """Fill in what depends on the machine, env or budget, so that config.yaml repeats the run."""
    if config.num_env_runners is None:
        config = config.replace(num_env_runners=default_runner_count())
    return config.with_defaults_from(env.spaces.preset).with_fixed_schedule()


def _check_env(config: Config) -> None:
    for attempt in range(1, _TRIES + 1):
        try:
            with closing(Env(config, render=config.asks_people)) as env:
                play = Playthrough(env, seed=attempt)
                play.step(0)
                play.episode()
                if not env.has_reward and config.teacher in RULES.keys() - {"random"}:
                    raise UserError(
                        f"The {config.teacher} teacher ranks by the env's reward, and {config.env} "
                        "has none: use --teacher human or module:function."
                    )
                if config.asks_people:
                    env.render()
                return
        except UserError:
            raise
        except Exception as error:
            if attempt == _TRIES:
                raise UserError(
                    f"{config.env} raised {type(error).__name__} when tried ({one_line(error)}): "
                    "check the env and env_kwargs."
                ) from error


def check_labels(config: Config, env: Env) -> None:
    """The answers to start from must be about this env."""
    if config.labels_from is None:
        return
    source = Run.open(config.labels_from)
    if config.feedback == "none":
        raise UserError("--labels-from needs --feedback bonus or reward-model.")
    answered, queries = set(), []
    if source.feedback_path.exists():
        with closing(Store(source.feedback_path, read_only=True)) as store:
            answered, queries = {answer.query for answer in store.answers()}, store.queries()
    if not answered:
        raise UserError(f"{source.path} holds no answers: check --labels-from.")
    for clip in (clip for query in queries for clip in query.clips):
        if (
            clip.observations.shape[1:] != env.spaces.shape
            or clip.actions.max() >= env.spaces.action_count
        ):
            raise UserError(
                f"The answers in {source.path} are about {source.config.env}, whose observations "
                f"or actions differ from {config.env}'s: check --labels-from and --env."
            )
