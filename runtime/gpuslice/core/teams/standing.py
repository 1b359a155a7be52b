"""How a queue stands: what it uses and borrows, and whether the cluster can meet its guarantee."""

from collections.abc import Iterable, Mapping

from gpuslice.core.model.manifest import Json
from gpuslice.core.teams.charge import in_gpus
from gpuslice.core.teams.queues import GpuQueue


def status_of(queue: GpuQueue, used: Mapping[str, int], waiting: int, shortfall: str) -> Json:
    reason = "InvalidSpec" if queue.fault else "TooFewGpus" if shortfall else "GuaranteeCanBeMet"
    problem = queue.fault or shortfall
    return {
        "guarantee": str(queue.guarantee),
        "limit": str(queue.limit) if queue.limit.pools else "none",
        "used": in_gpus(sum(used.values())),
        "borrowed": in_gpus(queue.guarantee.excess(used)),
        "waiting": waiting,
        "conditions": [{"type": "Ready", "status": str(not problem), "reason": reason, "message": problem}],
    }


def shortfalls(queues: Iterable[GpuQueue], capacity: Mapping[str, int]) -> dict[str, str]:
    """By queue. Guarantees that only certain models can meet must not add up to more than those models."""
    models = frozenset(model for model, size in capacity.items() if size)
    found: dict[str, str] = {}
    promises = []
    for queue in queues:
        for pattern, size in (pool for pool in queue.guarantee.pools if pool[1]):
            covered = frozenset(each for each in models if queue.guarantee.pool_of(each) == (pattern, size))
            if covered or not pattern:
                promises.append((queue.name, size, covered))
            else:
                others = f"name one of {', '.join(sorted(models))}, or " * bool(models)
                found[queue.name] = (
                    f"no GPU in service matches {pattern} in its guarantee; {others}add such GPUs"
                )
    for kinds in sorted({models, *(covered for *_, covered in promises)}, key=lambda k: (len(k), sorted(k))):
        rivals = [(name, size) for name, size, covered in promises if covered <= kinds]
        promised, present = sum(size for _, size in rivals), sum(capacity[model] for model in kinds)
        which = "" if kinds == models else f" of {', '.join(sorted(kinds))}"
        for name, _ in rivals * (promised > present):
            found.setdefault(
                name,
                f"the queues' guarantees add up to {in_gpus(promised):g} GPUs{which}, "
                f"and {in_gpus(present):g} are in service; "
                f"lower them by {in_gpus(promised - present):g}, or add GPUs",
            )
    return found
