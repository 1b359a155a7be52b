"""The KAI scheduler: annotations with no prefix, for one of the pod's containers."""

from gpuslice.core.admission.dialects.base import Dialect, Reading, Settings, given
from gpuslice.core.model import names
from gpuslice.core.model.errors import Refusal, quoted
from gpuslice.core.model.manifest import Pod
from gpuslice.core.model.quantity import MIB, MOST_GPUS, parse_count, parse_fraction, parse_memory_units
from gpuslice.core.model.request import Share

_FRACTION, _MEMORY = "gpu-fraction", "gpu-memory"
_DEVICES, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"
_QUEUE = "kai.scheduler/queue"


def read(pod: Pod, _: Settings) -> Reading:
    annotations, reading = pod.metadata.annotations, Reading()
    keys = given(annotations, _FRACTION, _MEMORY)
    if len(keys) == 2:
        raise Refusal(f"{_FRACTION} and {_MEMORY} both set the size of the share; keep one")
    if keys:
        reading.source = keys[0]
        reading.shares.append(_share(pod, keys[0]))
        if annotations.get("mps", "").strip().lower() == "true":
            reading.warnings.append("mps has no effect: gpuslice shares time, and does not use MPS")
    elif stray := given(annotations, _DEVICES, _CONTAINER):
        raise Refusal(f"{stray[0]} describes a share that is not there; add {_FRACTION} or {_MEMORY}")
    if given(pod.metadata.labels, _QUEUE):
        if not given(pod.metadata.labels, names.QUEUE_LABEL):
            reading.want_tags(pod.metadata.labels, {_QUEUE: "queue"})
        if given(annotations, "pod-group-name"):
            reading.warnings.append(
                "pod-group-name has no effect; use gpuslice.io/group and gpuslice.io/group-size"
            )
    return reading


def _share(pod: Pod, key: str) -> Share:
    annotations = pod.metadata.annotations
    milligpu = parse_fraction(key, annotations[key]) if key == _FRACTION else 0
    memory = parse_memory_units(key, annotations[key], MIB) if key == _MEMORY else 0
    if not milligpu and not memory:
        raise Refusal(f"{key} is {quoted(annotations[key])}, which is no share; raise it, or remove it")
    gpus = parse_count(_DEVICES, annotations[_DEVICES], 1, MOST_GPUS) if given(annotations, _DEVICES) else 1
    name = annotations.get(_CONTAINER, "").strip() or pod.spec.containers[0].name
    stages = {container.name: stages for container, stages in pod.staged_containers()}
    if name not in stages:
        choices = ", ".join(map(quoted, stages))
        raise Refusal(f"{_CONTAINER} is {quoted(name)}, which is not in this pod; write one of {choices}")
    env = {"GPU_PORTION": "$portion"}
    return Share((name,), gpus, milligpu, memory_bytes=memory or None, stages=stages[name], env=env)


DIALECT = Dialect(
    "KAI",
    read,
    annotations=frozenset({_FRACTION, _MEMORY, _DEVICES, _CONTAINER}),
    scheduler="kai-scheduler",
)
