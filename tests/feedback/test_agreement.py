import pytest

from rlhf_ray.feedback.agreement import agreement
from rlhf_ray.feedback.query import Answer


def test_agreement_matches_a_count_by_hand():
    result = agreement(
        [
            Answer("q", "a", (1, 2, 3)),
            Answer("q", "b", (1.5, 1.5, 3)),  # 2.5 of 3 pairs with a
            Answer("q", "c", (3, 2, 1)),  # 0 with a, 0.5 with b
            Answer("q", "d", None),
            Answer("alone", "a", (1, 2)),
        ]
    )
    assert result.overall == pytest.approx(3 / 9)
    assert result.by_labeller == pytest.approx({"a": 2.5 / 6, "b": 3 / 6, "c": 0.5 / 6})
    assert result.shared_queries == 1


def test_one_labeller_has_nobody_to_agree_with():
    assert agreement([Answer("q", "a", (1, 2))]).overall is None
