"""ResourceQuotas count pods' specs, which a resize cannot change. What resizes added is counted here."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuslice.core.model import names
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.model.quantity import format_memory, parse_quantity
from gpuslice.core.model.quota_figures import Figures, asked

__all__ = ["Figures", "Quota", "Quotas", "asked", "gpu_quota"]

_RESOURCES = (names.MILLIGPU, names.MEMORY)


class Quota(NamedTuple):
    namespace: str
    name: str
    hard: tuple[int | None, ...]  # of time and of memory
    used: tuple[int, ...]  # as the API server counts, from pods' specs
    scoped: bool


def gpu_quota(manifest: Json) -> Quota | None:
    def figures(holder: Json) -> list[int | None]:
        found = (holder.get(f"requests.{resource}") for resource in _RESOURCES)
        try:
            return [None if text is None else int(parse_quantity("quota", text)) for text in found]
        except Refusal:  # too large to bind
            return [None, None]

    spec, metadata = manifest.get("spec", {}), manifest["metadata"]
    hard, used = figures(spec.get("hard", {})), figures(manifest.get("status", {}).get("used", {}))
    scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
    quota = Quota(metadata["namespace"], metadata["name"], tuple(hard), tuple(x or 0 for x in used), scoped)
    return quota if any(figure is not None for figure in hard) else None


class Quotas:
    def __init__(self) -> None:
        self._quotas: dict[str, dict[str, Quota]] = {}  # by namespace and name
        self._surplus: dict[str, dict[str, Figures]] = {}  # by namespace and pod UID

    def observe(self, old: Quota | None, new: Quota | None) -> None:
        if old is not None:
            del self._quotas[old.namespace][old.name]
            if not self._quotas[old.namespace]:
                del self._quotas[old.namespace]
        if new is not None:
            self._quotas.setdefault(new.namespace, {})[new.name] = new

    def note(self, pod: GpuPod, surplus: Figures) -> None:
        if any(surplus):
            self._surplus.setdefault(pod.namespace, {})[pod.uid] = surplus
        elif self._surplus.get(pod.namespace, {}).pop(pod.uid, None) and not self._surplus[pod.namespace]:
            del self._surplus[pod.namespace]

    def refuses_resize(self, pod: GpuPod, new: Placement) -> str:
        old = pod.placement.surplus if pod.placement else (0, 0)
        surpluses = {**self._surplus.get(pod.namespace, {}), pod.uid: old}.values()
        for quota in self._quotas.get(pod.namespace, {}).values():
            before, after = _counted(quota, [old]), _counted(quota, [new.surplus])
            growth = after[0] - before[0], after[1] - before[1]
            if reason := _obstacle(quota, _total([quota.used, _counted(quota, surpluses)]), growth):
                return reason
        return ""

    def refuses_pod(self, pod: GpuPod, holding: Iterable[GpuPod]) -> str:
        """The API server admitted it without knowing of the resizes."""
        if pod.namespace not in self._surplus or pod.namespace not in self._quotas:
            return ""
        own = asked(pod.request)
        neighbours = {
            other.uid: asked(other.request) for other in holding if other.namespace == pod.namespace
        }
        specs = _total([(0, 0), *(its for uid, its in neighbours.items() if uid != pod.uid)])
        for quota in self._quotas[pod.namespace].values():
            added = _counted(quota, self._surplus[pod.namespace].values())
            others = (quota.used[0] - own[0], quota.used[1] - own[1]) if quota.scoped else specs
            if reason := _obstacle(quota, _total([others, added]), own):
                return reason
        return ""


def _counted(quota: Quota, surpluses: Iterable[Figures]) -> list[int]:
    """Scopes are not matched. Such a quota is charged for every pod that grew, and credited for none."""
    return _total([max(figure, 0) if quota.scoped else figure for figure in each] for each in surpluses)


def _total(figures: Iterable[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*figures, strict=True)]


def _obstacle(quota: Quota, held: Sequence[int], growth: Sequence[int]) -> str:
    """Empty if a namespace that holds this much, resizes included, may grow by that much."""
    for resource, hard, has, more in zip(_RESOURCES, quota.hard, held, growth, strict=True):
        if hard is not None and more > 0 and has + more > hard:
            spell = format_memory if resource == names.MEMORY else str
            return (
                f"the quota {quota.name} allows {spell(hard)} of {resource}, "
                f"and with resized pods the namespace "
                f"holds {spell(has)}; this needs {spell(more)} more"
            )
    return ""
