"""Which tenants are taken for ranks that wait for each other, and when they are let go again."""

import pytest

from gpuslice.core._ranks import Ranks
from gpuslice.core.timeshare import Tenant


class Host:
    def __init__(self, limits=(300, 300), cards=(0, 1)):
        self.ranks, self.now, self.cards = Ranks(), 0.0, cards
        self.tenants = [Tenant(0, limit, wants=True, credit=0.02) for limit in limits]

    def after(self, pause, index, **changes):
        self.now += pause
        vars(self.tenants[index]).update(changes)
        for card, tenant in reversed(list(zip(self.cards, self.tenants, strict=True))):
            self.ranks.follow(card, [tenant], self.now)
        return self.tenants[0].rests_with_ranks, self.tenants[1].rests_with_ranks

    def wait_for_a_rest(self, length=0.05, awaited=1):
        self.after(0.1, awaited, resting=True)
        self.after(0.003, 0, overdue=True)
        self.after(length, awaited, resting=False)
        return self.after(0.002, 0, overdue=False)

    def long_kernel(self):
        self.after(0.1, 0, overdue=True)
        return self.after(0.05, 0, overdue=False)


APART, RUNNING, RESTING = (None, None), (False, False), (True, True)


@pytest.fixture
def joined():
    host = Host()
    assert [host.wait_for_a_rest(), host.wait_for_a_rest()] == [APART, RUNNING]
    return host


@pytest.mark.parametrize("host", [Host(limits=(300, 600)), Host(limits=(1000, 1000)), Host(cards=(0, 0))])
def test_only_equal_ceilings_on_different_cards_are_joined(host):
    assert {host.wait_for_a_rest() for _ in range(5)} == {APART}


def test_long_kernels_that_end_with_anothers_rest_by_chance_join_nobody():
    host = Host()
    assert {step for _ in range(100) for step in (host.wait_for_a_rest(0.004), host.long_kernel())} == {APART}


def test_strangers_whose_rests_each_explain_one_wait_are_not_joined():
    host = Host([300] * 9, range(9))
    for stranger in list(range(1, 9)) * 3:
        host.wait_for_a_rest(awaited=stranger)
    assert {tenant.rests_with_ranks for tenant in host.tenants} == {None}


def test_they_rest_until_the_poorest_has_credit(joined):
    assert joined.after(0.01, 1, credit=-0.001) == RESTING
    assert joined.after(0.02, 1, credit=0.005) == RESTING
    assert joined.after(0.02, 1, credit=0.015) == RUNNING


def test_a_rank_that_had_begun_the_next_step_is_not_left_waiting(joined):
    assert joined.after(0.01, 1, credit=-0.001) == RESTING
    assert joined.after(0.005, 0, busy=1, overdue=True) == RUNNING
    assert joined.after(0.002, 0, overdue=False) == RESTING


def test_ranks_that_never_come_to_rest_go_back_to_their_own_ceilings(joined):
    joined.after(0.01, 0, busy=1, overdue=True, credit=-0.001)
    assert [joined.after(0.3, 0), joined.after(0.3, 0)] == [RUNNING, APART]


@pytest.mark.parametrize(
    ("seconds", "waits", "outcome"), [(0.2, False, APART), (0.2, True, RUNNING), (0.48, False, RUNNING)]
)
def test_a_tenant_that_loses_its_guarantee_is_let_go_unless_others_wait_for_it(
    joined, seconds, waits, outcome
):
    joined.after(1.6, 0, request=300)
    joined.after(0.1, 1, overdue=waits)
    joined.after(0.1, 1, overdue=False, seconds=0.48)
    assert joined.after(1.4, 0, seconds=seconds) == outcome


@pytest.mark.parametrize("change", [{"limit": 500}, {"limit": 1000}, {"wants": False}])
def test_a_rank_that_is_resized_or_ends_frees_the_other(joined, change):
    joined.after(0.01, 1, **change)
    assert joined.after(0.01, 0) == APART
