"""Each private part of Ray that is used is as it was. What they do is tested where it matters."""

import inspect
import logging

import pytest
import ray
from ray._private import node, parameter, ray_constants, services, utils, worker
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.tune import Trainable

from rlhf_ray import ray_compat

# Ray's code that must go through what is replaced or set, and the words that show it does.
RELIED_ON = [
    (node.Node.start_head_processes, ["self.start_api_server(", "self.start_monitor("]),
    (node.Node.start_raylet, ["self._ray_params.runtime_env_agent_port"]),
    (parameter.RayParams.__init__, ["self.runtime_env_agent_port"]),
    (services.start_ray_process, ["ConsolePopen("]),
    (services.start_raylet, ["start_ray_process(", "--num_prestart_python_workers="]),
    (services, ["ray_constants.ENABLE_RAY_CLUSTER"]),
    (worker, ["utils.set_sigterm_handler(", "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"]),
    (Algorithm.setup, ['make_callback(\n            "on_algorithm_init"']),
    (Algorithm.step, ["_dont_auto_sync_env_runner_states"]),
    (Trainable.__init__, ["self._setup_logdir(", "self._storage", "self._iteration"]),
    (EnvRunnerGroup, ["self.add_workers(", "self._remote_config_obj_ref", "._worker_manager"]),
    (TorchLearner.build, ["self._make_modules_ddp_if_necessary("]),
    (Learner.__init__, ["self._learner_index"]),
]


@pytest.mark.parametrize(
    ("code", "words"), RELIED_ON, ids=lambda each: getattr(each, "__name__", "")
)
def test_ray_still_goes_through_what_is_replaced(code, words):
    source = inspect.getsource(code)
    assert [word for word in words if word not in source] == []


def test_rllib_s_builders_write_to_the_attributes_that_are_read():
    config = (
        AlgorithmConfig().training(train_batch_size_per_learner=7).rl_module(model_config={"a": 1})
    )
    assert vars(config)[ray_compat.BATCH_SIZE_ATTRIBUTE] == 7
    assert vars(config)[ray_compat.MODEL_CONFIG_ATTRIBUTE] == {"a": 1}


def test_a_replacement_is_undone_and_a_missing_name_is_an_error():
    original = utils.set_sigterm_handler
    with pytest.raises(KeyError), ray_compat.connecting():
        assert utils.set_sigterm_handler is not original
        raise KeyError
    assert utils.set_sigterm_handler is original
    with pytest.raises(AttributeError), ray_compat._replaced(ray_constants, "NO_SUCH_NAME"):
        pass


def test_ray_takes_the_system_config_and_starts_no_api_server(ray_cluster):
    assert ray._config.worker_register_timeout_seconds() == 300
    assert "dashboard" not in worker._global_node.all_processes
    assert 1 <= ray_compat.container_cpus() <= 4_096


def test_building_a_module_warns_of_nothing(ray_cluster, caplog):
    from tests.support import algorithm_for, small

    logging.getLogger("ray._common.deprecation").addHandler(caplog.handler)
    with algorithm_for(small()):
        assert "RLModuleConfig" not in caplog.text
