"""A GpuQueue as its author wrote it, and which queue a pod belongs to."""

import functools
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

import msgspec

from gpuslice.core.model import names
from gpuslice.core.model.durations import parse_duration
from gpuslice.core.model.errors import Refusal, quoted
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.quantity import parse_quantity
from gpuslice.core.model.selectors import selects
from gpuslice.core.placement.eligibility import model_matches
from gpuslice.core.teams.charge import GPU, in_gpus

API_VERSION, KIND = "gpuslice.io/v1", "GpuQueue"
ALL_QUEUES = f"/apis/{API_VERSION}/gpuqueues"
ANY_MODEL = ""

_FIELDS = ("namespaces", "namespaceSelector", "guarantee", "limit", "weight", "idleAfter", "allowLatency")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_MOST_GPUS, _LARGEST_WEIGHT, _MOST_MODELS = 1_000_000, 1_000_000, 64
_MOST_NAMED = 8
OURS = ("app.kubernetes.io/part-of", "gpuslice")


class Amount(msgspec.Struct, frozen=True):
    """A guarantee or a limit. Its pools are the models that it names, or the one pool of all GPUs."""

    pools: tuple[tuple[str, int], ...] = ()

    @property
    def is_of_all_gpus(self) -> bool:
        return len(self.pools) == 1 and self.pools[0][0] == ANY_MODEL

    def pool_of(self, model: str) -> tuple[str, int] | None:
        return _pool_of(self.pools, model)

    def by_pool(self, by_model: Mapping[str, int]) -> Counter[str | None]:
        """What no pool covers comes under None."""
        totals: Counter[str | None] = Counter()
        for model, charge in by_model.items():
            pool = self.pool_of(model)
            totals[pool[0] if pool else None] += charge
        return totals

    def left_on(self, model: str, by_model: Mapping[str, int]) -> int | None:
        """Negative if more than the amount is in use, and None if no pool covers the model."""
        pool = self.pool_of(model)
        if pool is None:
            return None
        if self.is_of_all_gpus:
            return pool[1] - sum(by_model.values())
        return pool[1] - sum(charge for other, charge in by_model.items() if self.pool_of(other) == pool)

    def excess(self, by_model: Mapping[str, int]) -> int:
        if self.is_of_all_gpus:
            return max(sum(by_model.values()) - self.pools[0][1], 0)
        sizes: dict[str | None, int] = dict(self.pools)
        return sum(max(charge - sizes.get(pool, 0), 0) for pool, charge in self.by_pool(by_model).items())

    def __str__(self) -> str:
        return ", ".join(f"{in_gpus(size):g} {name}".rstrip() for name, size in self.pools) or "0"


@functools.lru_cache(maxsize=1 << 14)
def _pool_of(pools: tuple[tuple[str, int], ...], model: str) -> tuple[str, int] | None:
    """Of several names that match a model, the longest is the most exact."""
    matching = (pool for pool in pools if pool[0] == ANY_MODEL or model_matches(pool[0], model))
    return max(matching, key=lambda pool: len(pool[0]), default=None)


class GpuQueue(msgspec.Struct, frozen=True):
    name: str
    namespaces: tuple[str, ...] = ()
    selector: Json | None = None
    guarantee: Amount = Amount()
    limit: Amount = Amount()
    weight: Fraction = Fraction(1)
    idle_after: float | None = None
    fault: str = ""  # why its spec cannot be used. It then has no namespaces
    allows_latency: bool = True


class StoredQueue(msgspec.Struct, frozen=True):
    queue: GpuQueue
    status: Json


def stored_queue(manifest: Json) -> StoredQueue:
    return StoredQueue(gpu_queue(manifest), manifest.get("status") or {})


def gpu_queue(manifest: Json) -> GpuQueue:
    try:
        return parse_queue(manifest)
    except Refusal as refusal:
        return GpuQueue(manifest["metadata"]["name"], fault=str(refusal))


def parse_queue(manifest: Json) -> GpuQueue:
    spec = manifest.get("spec") or {}
    if not isinstance(spec, dict):
        raise Refusal("its spec is not a mapping; give it namespaces and a guarantee")
    spec = {key: value for key, value in spec.items() if value is not None}
    if unknown := spec.keys() - set(_FIELDS):
        raise Refusal(f"its spec has {quoted(min(map(str, unknown)))}; the fields are {', '.join(_FIELDS)}")
    namespaces = spec.get("namespaces", [])
    if not isinstance(namespaces, list) or not all(isinstance(name, str) for name in namespaces):
        raise Refusal(f"namespaces is {quoted(namespaces)}; write a list of names, such as [research]")
    if not namespaces and "namespaceSelector" not in spec:
        raise Refusal("it is open to no namespace; give it namespaces or a namespaceSelector")
    weight = parse_quantity("weight", spec.get("weight", 1))
    if weight > _LARGEST_WEIGHT:
        raise Refusal(f"weight is {quoted(spec['weight'])}; write a figure from 0 to {_LARGEST_WEIGHT}")
    allows_latency = str(spec.get("allowLatency", True)).strip().lower()
    if allows_latency not in ("true", "false"):
        raise Refusal(f"allowLatency is {quoted(spec['allowLatency'])}; write true or false")
    never = str(spec.get("idleAfter", "never")).strip().lower() == "never"
    queue = GpuQueue(
        manifest["metadata"]["name"],
        tuple(namespaces),
        _selector(spec["namespaceSelector"]) if "namespaceSelector" in spec else None,
        _amount("guarantee", spec.get("guarantee", {})),
        _amount("limit", spec.get("limit", {})),
        weight,
        None if never else parse_duration("idleAfter", spec["idleAfter"]),
        allows_latency=allows_latency == "true",
    )
    _check_limit(queue)
    return queue


def _amount(field: str, value: object) -> Amount:
    given = value if isinstance(value, dict) else {ANY_MODEL: value}
    if len(given) > _MOST_MODELS:
        raise Refusal(f"{field} names {len(given)} models; name at most {_MOST_MODELS}")
    pools = []
    for model, figure in given.items():
        place = f"{field} {model}".rstrip()
        if (gpus := parse_quantity(place, figure, example="2.5")) > _MOST_GPUS:
            raise Refusal(f"{place} is {quoted(figure)}, but counts GPUs; write a figure such as 2.5")
        pools.append((str(model).strip(), int(gpus * GPU)))
    return Amount(tuple(sorted(pools)))


def _check_limit(queue: GpuQueue) -> None:
    for model, most in queue.limit.pools:
        promised = sum(size for name, size in queue.guarantee.pools if model in (ANY_MODEL, name))
        if promised > most:
            raise Refusal(
                f"its guarantee ({queue.guarantee}) is above its limit ({queue.limit}); "
                "lower the guarantee or raise the limit"
            )


class _Requirement(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    operator: str
    values: list[str] = []


class _Selector(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: list[_Requirement] = []


def _selector(value: object) -> Json:
    example = "write it like {matchLabels: {team: research}}"
    try:
        selector = msgspec.convert(value, _Selector)
    except msgspec.ValidationError as error:
        raise Refusal(f"namespaceSelector is not a label selector ({error}); {example}") from error
    for each in selector.match_expressions:
        if each.operator not in _OPERATORS:
            raise Refusal(
                f"namespaceSelector has the operator {quoted(each.operator)}; write {', '.join(_OPERATORS)}"
            )
    return dict(msgspec.to_builtins(selector))


class NamespaceLabels(msgspec.Struct, frozen=True):
    name: str
    labels: dict[str, str]


def namespace_labels(manifest: Json) -> NamespaceLabels:
    return NamespaceLabels(manifest["metadata"]["name"], manifest["metadata"].get("labels") or {})


class Membership:
    """The cluster's queues, and the namespaces to which each is open."""

    def __init__(self) -> None:
        self.queues: dict[str, GpuQueue] = {}
        self._labels: dict[str, Mapping[str, str]] = {}
        self._open_to: dict[str, list[GpuQueue]] = {}

    def observe_queue(self, old: GpuQueue | None, new: GpuQueue | None) -> None:
        if old is not None:
            self.queues.pop(old.name, None)
        if new is not None:
            self.queues[new.name] = new
        self._open_to.clear()

    def observe_namespace(self, old: NamespaceLabels | None, new: NamespaceLabels | None) -> None:
        if old is not None:
            self._labels.pop(old.name, None)
            self._open_to.pop(old.name, None)
        if new is not None:
            self._labels[new.name] = new.labels
            self._open_to.pop(new.name, None)

    def open_to(self, namespace: str) -> list[GpuQueue]:
        """The first is the namespace's own: one that lists it before one that selects it, and then by name.
        No selector takes gpuslice's namespace, or a full queue would fail the installer's probes."""
        if namespace not in self._open_to:
            labels = self._labels.get(namespace, {"kubernetes.io/metadata.name": namespace})
            in_order = sorted(self.queues.values(), key=lambda q: (namespace not in q.namespaces, q.name))
            self._open_to[namespace] = [
                queue
                for queue in in_order
                if namespace in queue.namespaces
                or (OURS not in labels.items() and selects(queue.selector, labels))
            ]
        return self._open_to[namespace]

    def queue_of(self, namespace: str, named: str) -> GpuQueue | None:
        """`named` is the pod's label."""
        choices = self.open_to(namespace) if self.queues else []
        if not named:
            return choices[0] if choices else None
        return next((queue for queue in choices if queue.name == named), choices[0] if choices else None)

    def pairs(self) -> list[tuple[str, str]]:
        """Each namespace with each queue that its pods can be in. The empty name is for none."""
        return [
            (namespace, name)
            for namespace in self._labels
            for name in [queue.name for queue in self.open_to(namespace)] or [""]
        ]

    def complaint(self, namespace: str, named: str) -> str:
        """Empty unless the pod's label names a queue that it does not get."""
        queue = self.queue_of(namespace, named)
        if not named or (queue and queue.name == named):
            return ""
        wanted, choices = self.queues.get(named), self.open_to(namespace)
        if wanted is None:
            cause, fix = f"there is no GpuQueue {quoted(named)}", "create it"
        elif wanted.fault:
            cause, fix = f"the GpuQueue {named} cannot be used ({wanted.fault})", "correct it"
        else:
            cause, fix = f"the GpuQueue {named} is not open to {namespace}", "add the namespace to it"
        listed = " or ".join(each.name for each in choices[:_MOST_NAMED])
        return f"{cause}, so the pod is in {f'the queue {queue.name}' if queue else 'no queue'}; {fix}" + (
            f", or set the label {names.QUEUE_LABEL} to {listed}" if listed else ", or remove the label"
        )
