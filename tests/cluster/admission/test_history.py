"""The manager keeps the history on a real API server, and `gpuslice report` reads it."""

import json
import random
import time

import pytest

from gpuslice.core.model.durations import DAY, HOUR
from gpuslice.core.teams import history
from gpuslice.core.teams.bill import moment
from gpuslice.core.teams.history import HEAD_DAY, Day, Head
from gpuslice.core.teams.sheets import Account, Figures, Sheet
from tests.cluster.command import document, gpuslice
from tests.cluster.manifests import gpu_node

pytestmark = pytest.mark.slow
TODAY = int(time.time() // DAY)


def sheet_of(day, *accounts):
    sheet = Sheet(step=HOUR)
    for account in accounts:
        sheet.add(account, day * DAY, Figures(HOUR, HOUR / 2, 16 * HOUR))
    return sheet.stored()


def test_the_head_moves_to_its_day_and_old_days_shrink_and_go(here, services, tmp_path):
    cluster, chance = services.cluster, random.Random(0)
    web = Account("shop", "retail", "deployment/web", "Tesla T4", (("owner", "=SUM(A1)$"),))
    jobs = [Account("batch", "", f"job/{chance.getrandbits(128):x}", "Tesla T4") for _ in range(5000)]
    began = (TODAY - 1) * DAY
    records = {
        HEAD_DAY: Head(began, began, open=sheet_of(TODAY - 1, web)),
        TODAY - 2: Day(1, sheet_of(TODAY - 2, web)),
        TODAY - 40: Day(1, sheet_of(TODAY - 40, *jobs)),
        TODAY - 410: Day(1, sheet_of(TODAY - 410, web)),
    }
    for day, record in records.items():
        cluster.kubectl(
            "create", "-f-", input=json.dumps(history.manifest_of(day, history.packed(record), None))
        )
    assert len(history.packed(records[TODAY - 40])) > history.OLD_DAY_BYTES
    cluster.apply(gpu_node("walled"))

    def sizes():
        return {
            int(item["metadata"]["labels"][history.DAY_LABEL]): len(item["data"])
            for item in cluster.items("gpuhistories")
        }

    here.wait("the days", lambda: sizes().keys() == {HEAD_DAY, TODAY - 1, TODAY - 2, TODAY - 40})
    assert sizes()[TODAY - 40] <= history.OLD_DAY_BYTES
    report = document(cluster, "report", "--since=60w")
    assert {row["name"]: row["booked_gpu_hours"] for row in report["rows"]} == {"batch": 5000, "shop": 2}
    assert "Nothing has come from walled" in report["notes"][0]
    words = [
        "--by=label:owner",
        f"--until={moment(began)[:10]}",
        "--price=t4=1.5",
        f"--plot={tmp_path}/bill.png",
    ]
    assert gpuslice(cluster, "report", *words, "-ocsv").splitlines()[:2] == [
        "name,booked_gpu_hours,used_gpu_hours,booked_gib_hours,efficiency,cost",
        "'=SUM(A1)$,1.000000,0.500000,16.000000,0.500000,1.500000",
    ]
    assert (tmp_path / "bill.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--since=last week", "such as 7d"),
        ("--since=1M", "such as 7d"),
        ("--until=8d", "give an earlier one"),
        ("--by=team", "label:KEY"),
        ("--price=A100=1,20", "with a point"),
        ("--price=A100=nan", "with a point"),
    ],
)
def test_a_mistaken_question_gets_one_line(services, option, words):
    (line,) = gpuslice(services.cluster, "report", option, status=2).splitlines()
    assert words in line
