"""Strategies for nodes and requests, small enough that they often collide."""

from hypothesis import strategies as st

from gpuslice.core.model.inventory import Gpu, Inventory
from gpuslice.core.model.ledger import Host
from gpuslice.core.model.request import Constraints, Request, Share, whole_gpus

GIB = 1 << 30
NODES = ("a", "b", "c")
TAG = st.sampled_from(["", "", "", "x", "y"])

SHARES = st.builds(
    Share,
    st.just(("main",)),
    gpus=st.sampled_from([1, 1, 1, 2]),
    milligpu=st.sampled_from([100, 300, 500, 1000]),
    memory_bytes=st.sampled_from([None, GIB, 6 * GIB, 20 * GIB]),
    latency=st.sampled_from([False, False, True]),
) | st.builds(whole_gpus, st.just(("main",)), st.integers(1, 2))
CONSTRAINTS = st.just(Constraints()) | st.builds(
    Constraints,
    models=st.sampled_from([(), (), ("T4",)]),
    affinity=TAG,
    anti_affinity=TAG,
    exclusion=TAG,
    policy=st.sampled_from([None, "bestfit", "spread"]),
)
REQUESTS = st.builds(Request, st.lists(SHARES, min_size=1, max_size=2).map(tuple), CONSTRAINTS)
HOSTS = st.builds(Host, st.sampled_from([0, 500, 4000]), st.sampled_from([0, GIB]))
CARDS = st.lists(
    st.tuples(st.sampled_from([("T4", 16), ("A100", 40)]), st.sampled_from([True, True, True, False])),
    max_size=4,
)


def inventory(node, cards):
    return Inventory(
        tuple(
            Gpu(f"{node}{i}", i, model, size * GIB, healthy)
            for i, ((model, size), healthy) in enumerate(cards)
        )
    )
