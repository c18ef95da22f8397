import pytest
import torch

from rlhf_ray.dqn.accelerate.cpu_trace import Traced
from rlhf_ray.dqn.accelerate.linear import linear
from rlhf_ray.dqn.network import get_weights
from tests.dqn.support import trainer_for
from tests.support import episode


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(3, 2, 5), (128, 8, 256), (128, 96, 200), (2_048, 8, 130)]
)
def test_linear_and_its_gradients_match_torch_s_own(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias, slope = (
        torch.randn(shape, generator=generator, requires_grad=True)
        for shape in ((rows, inputs), (outputs, inputs), (outputs,), (rows, outputs))
    )
    ours, theirs = (
        (y := layer(x, weight, bias), *torch.autograd.grad(y, (x, weight, bias), slope))
        for layer in (linear, torch.nn.functional.linear)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    with torch.inference_mode():
        assert torch.equal(linear(x, weight, bias), ours[0])


def test_a_trace_follows_its_arguments_and_their_shapes():
    total, python_calls = torch.zeros(()), []

    def work(values):
        python_calls.append(len(values))
        total.add_((values * 2).max(dim=0).values)

    recorded = Traced(work)
    for values in ([1, 2], [30, 4], [500, 600, 7], [8, 9, 1_000]):
        recorded(torch.tensor(values, dtype=torch.float32))
    assert total == 2 * (2 + 30 + 600 + 1_000)
    assert python_calls == [2, 3]


@pytest.mark.parametrize(
    "settings",
    [
        {"offline_loss": "imitation", "hidden_sizes": (128, 128), "batch_size": 128},
        {"offline_loss": "margin", "activation": "silu"},
        {"offline_loss": "cql", "optimizer": "rmsprop", "layer_norm": False, "dueling": False},
        {"offline_loss": "td", "hidden_sizes": ()},
    ],
)
def test_traced_updates_give_the_weights_of_plain_ones(settings, capfd):
    played = episode([0.5, -1, 2, 0.25], [2, -3, 1], actions=[1, 0, 1])
    recorded, plain = trainer_for(played, **settings), trainer_for(played, **settings)
    assert isinstance(recorded._update_from, Traced)
    plain._update_from = plain._update
    for share in (1, 0.5, 0, 1):
        results = [t.update(20, offline=True, penalty_share=share) for t in (recorded, plain)]
        assert results[0] == results[1]
    for name, weights in get_weights(plain.network).items():
        assert (get_weights(recorded.network)[name] == weights).all(), name
    assert capfd.readouterr().err == ""


def test_no_number_that_a_trace_holds_can_change_behind_it():
    trainer = trainer_for(episode([0, 1], [1]))
    trainer.update(20, offline=True, penalty_share=1)
    with pytest.raises(AttributeError, match="learning_rate"):
        trainer._optimizer.learning_rate = 0
    with pytest.raises(AttributeError, match="old _settings"):
        trainer._settings = trainer._settings.replace(learning_rate=1e-9)
    total = torch.ones(())
    with pytest.raises(RuntimeError, match="a trace freezes"):
        Traced(lambda values: total.mul_(float(values.sum())))(torch.ones(2))
