"""From a node's count, through the history, to the report."""

import random
import uuid
from collections import Counter

import msgspec
import pytest

from gpuslice.core.model import records
from gpuslice.core.model.durations import DAY, HOUR
from gpuslice.core.model.inventory import Gpu
from gpuslice.core.model.pods import any_pod
from gpuslice.core.node.start_check import share_name
from gpuslice.core.node.usage import Time
from gpuslice.core.teams import history
from gpuslice.core.teams.bill import Question, bill, moment
from gpuslice.core.teams.history import HEAD_DAY, Day, Head, Stored
from gpuslice.core.teams.node_accounts import Batch, NodeAccounts, SavedAccounts
from gpuslice.core.teams.sheets import OTHER, UNBOOKED, Account, Figures, Sheet
from tests.cluster.manifests import GIB
from tests.unit.scheduling import running_pod
from tests.unit.teams import WHOLE

T0 = 22_000 * DAY
GPUS = [Gpu(f"GPU-node-{index}", index, "Tesla T4", 16 * GIB) for index in range(2)]


def pod(name, milligpu, bound, finished=None, **fields):
    manifest = running_pod(name.ljust(36, "-"), "node", milligpu, namespace=name, **fields)
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": moment(T0 + bound)}
    manifest["status"]["conditions"] = [scheduled]
    if finished is not None:
        ended = {"state": {"terminated": {"finishedAt": moment(T0 + finished)}}}
        manifest["status"] |= {"phase": "Succeeded", "containerStatuses": [ended]}
    return manifest


def show(accounts, manifest, at):
    accounts.note_pod(manifest, any_pod(manifest), T0 + at)


def restarted(accounts, at, booted=-1):
    return NodeAccounts(
        records.decode(SavedAccounts, "", records.encode(accounts.saved())), T0 + booted, T0 + at
    )


def seconds(sheet, column="booked"):
    found = Counter()
    for (account, _), figures in Sheet(sheet).rows.items():
        found[account.namespace] += getattr(figures, column)
    return pytest.approx(dict(+found), abs=1e-3)


@pytest.fixture
def accounts():
    return NodeAccounts(None, 0, T0)


def test_a_pod_is_counted_from_its_bind_to_its_end_whenever_the_node_hears_of_them(accounts):
    show(accounts, pod("short", 250, 10), 12)
    accounts.count_bookings(GPUS, T0 + 30)
    show(accounts, pod("short", 250, 10, 50), 58)
    accounts.count_bookings(GPUS, T0 + 70)
    accounts = restarted(accounts, 200)
    for _ in range(2):  # both stay listed, and one came and went while no daemon ran
        show(accounts, pod("short", 250, 10, 50), 200)
        show(accounts, pod("unseen", 500, 100, 140), 200)
        accounts.count_bookings(GPUS, T0 + 300)
    sheet = accounts.next_batch("", "a").sheet
    assert seconds(sheet) == {"short": 10, "unseen": 20, UNBOOKED: 570}
    assert seconds(sheet, "gib") == {"short": 160, "unseen": 320}


def test_resizes_tags_and_deletions_change_the_charge_from_their_moment(accounts):
    show(accounts, pod("grows", 100, 0), 0)
    show(accounts, pod("first", 100, 0, gpu=1, wants={"exclusion": "ours"}), 0)
    show(accounts, pod("second", 300, 20, gpu=1, wants={"exclusion": "ours"}), 20)
    show(accounts, pod("grows", 100, 0, growth=400), 50)
    accounts.note_present({name.ljust(36, "-") for name in ("grows", "first", "second")}, (), T0 + 60)
    accounts.note_present({"grows".ljust(36, "-"), "first".ljust(36, "-")}, (), T0 + 61)
    accounts.count_bookings(GPUS, T0 + 100)
    assert seconds(accounts.next_batch("", "a").sheet) == {
        "grows": 30,
        "first": 70,
        "second": 30,
        UNBOOKED: 70,
    }


def test_nothing_is_counted_before_the_daemon_first_ran_or_while_the_node_was_off(accounts):
    old = pod("old", 500, -1000)
    show(accounts, old, 0)
    accounts.note_present({old["metadata"]["uid"]}, (), T0 + 100)
    accounts = restarted(accounts, 1010, booted=1000)
    accounts.count_bookings(GPUS, T0 + 1100)
    assert seconds(accounts.next_batch("", "a").sheet) == {"old": 100, UNBOOKED: 300}


def test_use_follows_the_arbiter_through_restarts_of_either(accounts):
    show(accounts, busy := pod("busy", 500, 0), 0)
    show(accounts, pod("whole", 1000, 0, gpu=1, limits=WHOLE), 0)
    for at, total in enumerate((100, 104, 110, 3, 5)):  # it had used 100 before any daemon counted
        accounts.count_shares(
            {share_name(busy["metadata"]["uid"], 0): {GPUS[0].uuid: Time(total)}}, GPUS, T0 + at
        )
        accounts.count_whole_gpus({gpu.uuid: 0.5 for gpu in GPUS}, GPUS, T0 + at)
        accounts = restarted(accounts, at)
    assert seconds(accounts.next_batch("", "a").sheet, "used") == {"busy": 15, "whole": 2}


class Store:
    """The API server, which refuses a write from a stale copy."""

    def __init__(self):
        self.items, self._version = {}, 0

    def write(self, day, record, old):
        if self.items.get(day) != old:
            raise InterruptedError
        self._version += 1
        self.items[day] = Stored(history.name_of(day), day, str(self._version), "", history.packed(record))
        return self.items[day]

    def bill(self, since=0, until=None, by="namespace", **more):
        return bill(history.read_history(self.items.values()), Question(since, until, by, **more))


def collection(store, accounts, clock):
    """One manager's round, which yields between any two of its calls."""
    copy = dict(store.items)
    head = history.unpacked(Head, copy.get(HEAD_DAY))
    yield
    batch = accounts.next_batch(head.cursors["node"].batch if head.cursors else "", uuid.uuid4().hex)
    yield
    head = history.with_move_begun(
        history.with_batches(head, {"node": batch}, lambda *_: "", clock[0]), clock[0]
    )
    item = store.write(HEAD_DAY, head, copy.get(HEAD_DAY))
    for day, sheet in Sheet(head.moving).by_day().items():
        old = store.items.get(day)
        yield
        store.write(day, history.day_after_move(history.unpacked(Day, old), head.move, sheet), old)
    yield
    store.write(HEAD_DAY, history.with_move_ended(head), item)


@pytest.mark.parametrize("seed", range(5))
def test_two_managers_that_stall_and_die_anywhere_lose_nothing_and_count_nothing_twice(accounts, seed):
    chance, store, clock = random.Random(seed), Store(), [T0]
    show(accounts, pod("team", 500, 0), 0)
    rounds = [iter(()), iter(())]

    def booked():
        return sum(row.booked_gpu_hours for row in store.bill().rows if row.name == "team")

    for _ in range(150):
        clock[0] += 700
        accounts.count_bookings(GPUS, clock[0])
        which, before = chance.random() < 0.2, booked()
        try:
            next(rounds[which])
            if chance.random() < 0.1:
                raise InterruptedError
        except (StopIteration, InterruptedError):
            rounds[which] = collection(store, accounts, clock)
        assert before - 1e-5 <= booked() <= (clock[0] - T0) / HOUR / 2 + 1e-5
    for _ in range(2):
        list(collection(store, accounts, clock))
    assert booked() == pytest.approx(150 * 700 / HOUR / 2)
    assert len(store.items) == 3


def stored_with(*rows, step=60, cursors=None):
    sheet, store = Sheet(step=step), Store()
    for account, at, hours in rows:
        sheet.add(account, T0 + at, Figures(hours * HOUR, hours * HOUR / 4, 16 * hours * HOUR))
    store.write(HEAD_DAY, Head(T0, T0 + DAY, cursors or {}, open=sheet.stored()), None)
    return store


def test_a_report_groups_prices_and_keeps_to_its_period_and_namespace():
    fast = Account("vision", "research", "job/train", "NVIDIA A100", (("cost-centre", "12"),))
    slow = Account("vision", "research", "deployment/web", "Tesla T4")
    store = stored_with(
        (fast, 0, 2),
        (slow, 0, 1),
        (slow._replace(namespace="ads", queue=""), HOUR, 4),
        (Account(UNBOOKED, "", "", "Tesla T4"), 0, 8),
    )

    def hours(**question):
        return {row.name: row.booked_gpu_hours for row in store.bill(**question).rows}

    assert list(hours().items()) == [("ads", 4), ("vision", 3), (UNBOOKED, 8)]
    assert hours(by="queue") == {"research": 3, "(none)": 4, UNBOOKED: 8}
    assert hours(by="label:cost-centre") == {"12": 2, "(none)": 5, UNBOOKED: 8}
    assert hours(by="workload", namespace="vision") == {"vision/job/train": 2, "vision/deployment/web": 1}
    assert (hours(since=T0 + HOUR), hours(until=T0 + HOUR)) == ({"ads": 4}, {"vision": 3, UNBOOKED: 8})
    priced = store.bill(prices=(("", 0.5), ("A100", 3)))
    assert msgspec.structs.astuple(priced.rows[1]) == ("vision", 3, 0.75, 48, 0.25, 6.5)
    partly = store.bill(prices=(("T4", 1),))
    assert [row.cost for row in partly.rows] == [4, None, 8]
    assert "No --price matches NVIDIA A100" in partly.notes[0]


def test_a_report_says_what_it_lacks():
    cursors = {
        "well": history.Cursor("a", T0 + DAY),
        "dead": history.Cursor("b", T0 + HOUR),
        "walled": history.Cursor("", 0),
    }
    store = stored_with((Account("team", "", "", "T4"), 0, 1), step=HOUR, cursors=cursors)
    store.items[1] = Stored("1970-01-02", 1, "1", "", "not base64")
    answer = store.bill(since=T0 + 600)
    assert [row.name for row in answer.rows] == ["team"]
    for words in (
        "1970-01-02 is damaged",
        "from walled.",
        f"dead after {moment(T0 + HOUR)}",
        "5 minutes",
        "10m early",
    ):
        assert words in " ".join(answer.notes)
    assert "dead" not in " ".join(store.bill(since=T0 + 2 * HOUR).notes)


def test_a_crowded_day_keeps_within_its_size_and_its_totals():
    chance, sheet = random.Random(1), Sheet(step=HOUR)
    for number in range(8000):
        labels = ("run", f"{chance.getrandbits(64):x}"), ("team", f"t{number % 7}")
        account = Account(f"space-{number % 50}", "queue", f"job/{chance.getrandbits(64):x}", "T4", labels)
        sheet.add(
            account, T0 + chance.randrange(DAY), Figures(chance.uniform(40, 4000), chance.uniform(0, 40))
        )
    before, after = Store(), Store()
    before.write(T0 // DAY, Day(1, sheet.stored()), None)
    assert (
        len(after.write(T0 // DAY, history.day_in_old_age(Day(1, sheet.stored())), None).data)
        <= history.OLD_DAY_BYTES
    )
    for by in ("namespace", "queue", "model", "label:team"):
        expected = {row.name: pytest.approx(row.booked_gpu_hours) for row in before.bill(by=by).rows}
        assert {row.name: row.booked_gpu_hours for row in after.bill(by=by).rows} == expected
    assert any(OTHER in note for note in after.bill(by="workload").notes)


def test_the_counters_are_the_reports_totals():
    sheet = Sheet()
    sheet.add(Account("team", "named", "job/x", "T4"), T0, Figures(10, 4, 160))
    head = Head()
    for batch_id in "aab":
        head = history.with_batches(
            head, {"node": Batch(batch_id, T0, sheet.stored())}, lambda *_: "real", T0
        )
    assert head.totals == [("team", "real", Figures(20, 8, 320))]


def test_a_pod_of_another_scheduler_is_not_billed_while_it_waits_for_a_gpu(accounts):
    accounts.note_present((), (), T0 + 3600)
    show(accounts, pod("stray", 500, 10, schedulerName="another"), 3600)
    accounts.count_bookings(GPUS, T0 + 3700)
    assert seconds(accounts.next_batch("", "a").sheet) == {"stray": 50, UNBOOKED: 7350}


def test_days_without_power_stay_uncounted_through_a_second_start_and_leave_the_steps_short(accounts):
    show(accounts, old := pod("old", 1000, 0), 0)
    for at, booted in ((100, -1), (3 * DAY + 10, 3 * DAY), (3 * DAY + 20, 3 * DAY)):
        accounts = restarted(accounts, at, booted)
        accounts.note_present({old["metadata"]["uid"]}, (), T0 + at)
    accounts.count_bookings(GPUS, T0 + 3 * DAY + 100)
    sheet = accounts.next_batch("", "a").sheet
    assert (seconds(sheet), sheet.step) == ({"old": 200, UNBOOKED: 200}, 60)


def test_a_users_labels_are_kept_as_they_change_and_a_controllers_are_not(accounts):
    show(accounts, pod("team", 500, 0), 0)
    show(accounts, pod("team", 500, 0, labels={"cost-index": "7", "pod-template-hash": "abc"}), 1)
    accounts.count_bookings(GPUS, T0 + 60)
    assert accounts.next_batch("", "a").sheet.accounts[-1].labels == (("cost-index", "7"),)
