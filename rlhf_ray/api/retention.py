"""An algorithm's checkpoints and snapshots in its run folder, within the retention settings."""

import logging
import shutil
import time
from pathlib import Path

from rlhf_ray.dqn.network import get_weights
from rlhf_ray.dqn.policy import load_policy
from rlhf_ray.errors import UserError
from rlhf_ray.rewards.reward import Reward
from rlhf_ray.rllib.algorithm import RLHFDQN
from rlhf_ray.storage.checkpoint import DamagedCheckpoint
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.progress import Snapshot

_CHECKPOINT_TIME_SHARE = 0.04

logger = logging.getLogger(__name__)


class Retention:
    def __init__(self, run: Run, algorithm: RLHFDQN) -> None:
        self._run, self._algorithm, self._config = run, algorithm, algorithm.settings
        self._saved_at, self._last_cost = time.monotonic(), 0.0
        self.seconds_saving = 0.0

    def is_checkpoint_due(self, *, is_pausing: bool = False) -> bool:
        gap = self._last_cost / _CHECKPOINT_TIME_SHARE
        if not is_pausing:
            gap = max(gap, self._config.checkpoint_seconds)
        return time.monotonic() >= self._saved_at + gap

    def save_checkpoint(self) -> None:
        """Earlier ones go only once it is whole."""
        started, existing = time.monotonic(), self._run.checkpoints()
        partial = self._run.path / "checkpoints" / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            self._algorithm.save_checkpoint(partial)
            number = int(existing[-1].name) + 1 if existing else 0
            partial.rename(partial.with_name(f"{number:06d}"))
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in self._run.checkpoints()[: -self._config.keep_checkpoints]:
            shutil.rmtree(old)
        self._saved_at = time.monotonic()
        self._last_cost = self._saved_at - started
        self.seconds_saving += self._last_cost

    def load_checkpoint(self) -> None:
        """Go back to the newest whole checkpoint."""
        checkpoints, damaged = self._run.checkpoints(), []
        for folder in reversed(checkpoints):
            try:
                self._algorithm.load_checkpoint(folder)
                break
            except DamagedCheckpoint as error:
                logger.warning("%s Trying the checkpoint before it.", error)
                damaged.append(folder)
        else:
            raise UserError(
                f"No checkpoint in {self._run.path} is whole: keep its answers by starting anew "
                f"with --labels-from {self._run.path}."
            )
        for folder in damaged:  # or they would push good ones out of retention
            shutil.rmtree(folder)
        env_steps = self._algorithm.loop.progress.env_steps
        for undone in (path for path in self._run.snapshots() if int(path.stem) > env_steps):
            undone.unlink()

    def save_snapshot(self, snapshot: Snapshot) -> None:
        self._algorithm.loop.policy(snapshot).save(self._run.snapshot_path(snapshot.env_steps))
        for old in self._run.snapshots()[: -self._config.keep_snapshots]:
            old.unlink()

    def save_reward(self) -> None:
        model, path = self._algorithm.loop.method.model, self._run.reward_path
        if model and model.scale:
            Reward(model.spaces, self._config.reward_model, get_weights(model)).save(path)
        else:
            path.unlink(missing_ok=True)

    def snapshot(self, env_steps: int, path: Path) -> Snapshot | None:
        """None if retention has removed it."""
        if not path.exists():
            return None
        return Snapshot(env_steps, get_weights(load_policy(path).network))

    def keep_untaught_policy(self) -> None:
        loop, path = self._algorithm.loop, self._run.untaught_policy_path
        if self._config.open_ended and loop.interventions.queries and not path.exists():
            loop.policy().save(path)
