from contextlib import closing

import pytest

from rlhf_ray import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.web.access.tokens import Access, Person, invited

SPACES = ["\u00a0", "\u202f", "\u3000"]


@pytest.mark.parametrize("space", SPACES)
def test_any_kind_of_space_gives_the_same_person(space):
    assert invited(f"{space}Ann{space}Lee{space}") == Person("invited", "Ann Lee")


@pytest.mark.parametrize("space", [" ", *SPACES])
@pytest.mark.parametrize("stored", ["Ann Lee", "Ann  Lee", "\uff21nn Lee"])
def test_a_stored_name_is_revoked_with_any_kind_of_space(stored, space):
    with closing(Database(None)) as database:
        access = Access(database)
        token = access.issue(Person("invited", stored))
        assert access.holder(token)
        access.revoke(stored.replace(" ", space))
        assert access.holder(token) is None


def test_an_invisible_character_is_shown():
    with pytest.raises(UserError, match=r"Ann\\u200bLee.*retype"):
        invited("Ann\u200bLee")
