import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rlhf_ray
from rlhf_ray import UserError, load_policy
from rlhf_ray.dqn.network import Architecture, QNetwork, get_weights, seeded
from rlhf_ray.dqn.onnx_export import export_onnx
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.spaces import Spaces
from tests.envs.test_envs import NESTED
from tests.support import PLAIN, ROOT, frames_of, small


def untrained(both):
    architecture = Architecture.of(small(hidden_sizes=[1_024, 1_024]), both)
    with seeded(1):
        network = QNetwork(architecture)
        network.center.normal_()
        network.spread.uniform_(0.5, 2)
    return Policy(both, architecture, get_weights(network))


def part_of(observation, name):
    for key in name.split(".")[1:]:
        observation = observation[int(key) if key.isdecimal() else key]
    return observation


@pytest.mark.parametrize(
    "both",
    [
        Spaces(NESTED, spaces.MultiDiscrete([2, 3], start=[5, 0])),
        Spaces(spaces.Box(0, 255, (2, 40, 40, 3), np.uint8), spaces.Discrete(3, start=-1), 2),
    ],
    ids=["nested", "images"],
)
def test_a_saved_policy_and_its_onnx_export_agree_on_raw_observations(tmp_path, both):
    original = untrained(both)
    original.save(tmp_path / "policy.safetensors")
    policy = load_policy(tmp_path / "policy.safetensors")
    export_onnx(policy, tmp_path / "policy.onnx")
    both.observation.seed(0)
    observations = [both.observation.sample() for _ in range(7)]
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {
        i.name: np.array([part_of(o, i.name) for o in observations]) for i in model.get_inputs()
    }
    q_values, actions = model.run(["q_values", "action"], inputs)
    expected = original.network(torch.tensor(np.array([both.encode(o) for o in observations])))
    assert q_values == pytest.approx(expected.squeeze(1).detach().numpy(), abs=1e-5)
    assert actions.tolist() == np.array([policy.act(each) for each in observations]).tolist()
    assert both.action.contains(policy.act(observations[0]))


def test_bad_files_and_observations_are_named(tmp_path, monkeypatch):
    path = tmp_path / "policy.safetensors"
    with pytest.raises(UserError, match="one observation"):
        untrained(PLAIN).act([1, 2])
    with monkeypatch.context() as patch:
        patch.setattr("rlhf_ray.dqn.policy.FORMAT_VERSION", 99)
        untrained(PLAIN).save(path)
    with pytest.raises(UserError, match="upgrade rlhf-ray"):
        load_policy(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match="isn't a whole"):
        load_policy(path)


def test_a_missing_folder_is_made_for_an_export_or_a_video(tmp_path):
    run = ROOT / "tests/stored/v1-bonus"
    export_onnx(rlhf_ray.load_policy(run), tmp_path / "new/folder/policy.onnx")
    rlhf_ray.evaluate(run, episodes=1, video=tmp_path / "other/folder/flight.mp4")
    assert onnxruntime.InferenceSession(tmp_path / "new/folder/policy.onnx").get_inputs()
    assert len(frames_of((tmp_path / "other/folder/flight.mp4").read_bytes())) == 21
