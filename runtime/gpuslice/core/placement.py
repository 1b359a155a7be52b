"""Choosing GPUs for a request. No option offered here ever overfills a GPU."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from gpuslice.core.eligibility import obstacle
from gpuslice.core.ledger import GpuState, Grant, Ledger, Placement, Portion, held_on
from gpuslice.core.quantity import FULL, format_memory
from gpuslice.core.share import Constraints, Request, Share


class Option(msgspec.Struct, frozen=True):
    cost: float  # lower is better
    placement: Placement


def options(ledger: Ledger, request: Request, nodes: Iterable[str]) -> list[Option]:
    """The best placement on each of the nodes that has one, best first."""
    found = (fit_node(node, ledger.nodes[node], request) for node in _candidates(ledger, request, nodes))
    return sorted(filter(None, found), key=lambda option: (option.cost, option.placement.node))


def _candidates(ledger: Ledger, request: Request, nodes: Iterable[str]) -> list[str]:
    wants = request.constraints
    homes = ledger.alias_nodes(wants.alias) if wants.alias and not wants.node else set()
    return [node for node in nodes if node in ledger.nodes and (not homes or node in homes)]


def fit_node(node: str, states: Sequence[GpuState], request: Request) -> Option | None:
    wants = request.constraints
    eligible = [state for state in states if obstacle(wants, state, states) is None]
    grants: dict[int, Grant] = {}
    total = 0.0
    for position, share in sorted(enumerate(request.shares), key=lambda item: _hardest_first(item[1])):
        fits = []
        for state in eligible:
            cost = _cost(share, wants, state, list(grants.values()))
            if cost is not None:
                fits.append((cost, state.gpu.index, state.gpu))
        if len(fits) < share.gpus:
            return None
        chosen = sorted(fits, key=lambda fit: fit[:2])[: share.gpus]
        total += sum(cost for cost, _, _ in chosen)
        portions = tuple(
            Portion(gpu.uuid, share.milligpu, share.milligpu_limit, share.memory_on(gpu.memory_bytes))
            for _, _, gpu in chosen
        )
        grants[position] = Grant(share.containers, portions, share.whole, share.stages)
        if wants.alias:
            eligible = [state for state in eligible if state.gpu.uuid == portions[0].uuid]
    # Between equal GPUs, the fuller node keeps other nodes whole for large pods.
    idle = sum(state.free_milligpu for state in states) / FULL / 1000
    total += -idle if wants.policy == "spread" else idle
    return Option(total, Placement(node, tuple(grants[position] for position in sorted(grants))))


def _hardest_first(share: Share) -> tuple[int, int, int]:
    return -share.stages[1], -share.milligpu * share.gpus, -(share.memory_bytes or 0)


def _cost(share: Share, wants: Constraints, state: GpuState, own: Sequence[Grant]) -> float | None:
    """How poor a home the GPU is for the share, beside the pod's other grants. None if it does not fit."""
    card = state.gpu.memory_bytes
    own_milligpu, own_memory = held_on(state.gpu.uuid, own, share.stages)
    milligpu_left = state.free_milligpu - own_milligpu - share.milligpu
    memory_left = state.free_memory - own_memory - share.memory_on(card)
    if milligpu_left < 0 or memory_left < 0 or card == 0:
        return None
    left = (milligpu_left / FULL + memory_left / card) / 2
    if wants.affinity and state.tenants:
        return left - 2
    # The first of an alias or of an affinity tag leaves room for those that follow it.
    cost = 1 - left if wants.policy == "spread" or wants.alias or wants.affinity else left
    # An init container costs nothing on a GPU that its pod holds anyway.
    reused = not own_memory and held_on(state.gpu.uuid, own)[1] > 0
    return cost - 1 if reused else cost


def explain(ledger: Ledger, request: Request, nodes: Iterable[str]) -> str:
    """One line on why none of the nodes has an option: what the pod needs, and what is free."""
    wants = request.constraints
    needs = "needs " + ", and ".join(share.describe() for share in request.shares)
    served = [node for node in nodes if node in ledger.nodes]
    allowed = set(_candidates(ledger, request, served))
    ruled_out: Counter[str] = Counter()
    usable: list[tuple[str, GpuState]] = []
    for node in served:
        states = ledger.nodes[node]
        for state in states:
            reason = obstacle(wants, state, states) if node in allowed else "not the GPU that its alias names"
            if reason is None:
                usable.append((node, state))
            else:
                ruled_out[reason] += 1
    facts = [_room(request, usable)] if usable else []
    facts += [
        f"{count} GPU{' is' if count == 1 else 's are'} {why}" for why, count in sorted(ruled_out.items())
    ]
    return "; ".join([needs, *(facts or ["no node that it may use has a GPU served by gpuslice"])])


def _room(request: Request, usable: Sequence[tuple[str, GpuState]]) -> str:
    if all(share.whole for share in request.shares):
        idle = Counter(node for node, state in usable if not state.tenants)
        return f"the most idle GPUs on one node is {max(idle.values(), default=0)}"
    most_time = max(usable, key=lambda item: (item[1].free_milligpu, item[1].free_memory))
    most_memory = max(usable, key=lambda item: (item[1].free_memory, item[1].free_milligpu))
    roomiest = dict.fromkeys(
        f"{max(state.free_milligpu, 0)} milligpu and {format_memory(max(state.free_memory, 0))} "
        f"({node} GPU {state.gpu.index})"
        for node, state in (most_time, most_memory)
    )
    return "the most free on one GPU is " + " or ".join(roomiest)
