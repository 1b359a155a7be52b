"""Each shipped alert fires, and stays quiet for the nearest harmless case, by Prometheus' own promtool."""

import pytest
import yaml

from tests.lab.debian import unpacked
from tests.lab.fixtures import require_machine_for_lab
from tests.lab.shell import REPOSITORY, run

pytestmark = pytest.mark.slow
RULES = REPOSITORY / "monitoring/alerts.yml"
GIB, MINUTES = 1 << 30, 14 * 60
# Each alert's series, with their values when it fires and when it must not. A pair is a start and a step.
CASES = {
    "GpusliceServiceDown": {'up{job="gpuslice-node"}': (0, 1)},
    "GpusliceHasNoLeader": {"gpuslice_scheduler_leader": (0, 1)},
    "GpusliceNodeNotReady": {"gpuslice_node_ready": (0, 1)},
    "GpusliceGpuUnhealthy": {"gpuslice_gpu_healthy": (0, 1)},
    "GpuslicePodsWait": {'gpuslice_scheduler_waiting_pods{reason="no_room"}': (1, 0)},
    "GpusliceAllocationsRefused": {"gpuslice_container_refused_allocations_total": ((0, 1), 7)},
    "GpusliceShareOverMemory": {
        "gpuslice_container_memory_used_bytes": (2 * GIB, 2 * GIB),
        "gpuslice_container_memory_limit_bytes": (GIB, GIB),
        "gpuslice_container_processes": (1, 2),
    },
    "GpusliceShareIdle": {
        "gpuslice_container_gpu_seconds_total": (5, (0, 1)),
        "gpuslice_container_request_ratio": (0.25, 0.25),
    },
    "GpusliceShareIdle: a whole GPU": {
        "gpuslice_container_idle_seconds": ((1, 60), 0),
        "gpuslice_container_request_ratio": (1, 1),
    },
    "GpusliceShareIdle: memory alone": {
        "gpuslice_container_idle_seconds": ((1, 60), (1, 60)),
        "gpuslice_container_request_ratio": (0, 0),
        "gpuslice_container_memory_limit_bytes": (13 * GIB, GIB),
        "gpuslice_gpu_memory_capacity_bytes": (16 * GIB, 16 * GIB),
    },
    "GpusliceHistoryStale": {"gpuslice_history_collected_timestamp_seconds": (0, (0, 60))},
}


def rule_test(case, fires):
    alert = case.partition(":")[0]
    figures = {series: both[0 if fires else 1] for series, both in CASES[case].items()}
    lines = {
        series: figure if isinstance(figure, tuple) else (figure, 0) for series, figure in figures.items()
    }
    check = {
        "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": "{}", "value": 1}] * fires,
    }
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{a}+{b}x{MINUTES}"} for name, (a, b) in lines.items()],
        "promql_expr_test": [check],
    }


def test_each_alert_fires_for_its_cause_and_not_without(tmp_path):
    require_machine_for_lab()
    alerts = [
        rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]
    tests = [rule_test(case, fires) for case in CASES for fires in (True, False)]
    (tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    promtool = unpacked("bookworm", "prometheus") / "usr/bin/promtool"

    assert set(alerts) <= CASES.keys()
    assert f"{len(alerts)} rules found" in run([promtool, "check", "rules", RULES]).stdout
    assert "SUCCESS" in run([promtool, "test", "rules", tmp_path / "tests.yml"]).stdout
