"""train.py LIMIT_BYTES: a small training run, eager and then as a CUDA graph, inside a share."""

import sys

import torch

limit = int(sys.argv[1])
assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory == limit

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(4096, 1024, device="cuda")


def step():
    optimizer.zero_grad(set_to_none=False)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs[:, :1])
    loss.backward()
    optimizer.step()
    return loss.detach()


with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda.synchronize()
    first, *_, eager = (step().item() for _ in range(100))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed = step()
for _ in range(100):
    graph.replay()
assert replayed.item() < eager < first

blocks = []
try:
    while len(blocks) << 28 <= limit:
        blocks.append(torch.empty(1 << 28, dtype=torch.uint8, device="cuda"))
except torch.cuda.OutOfMemoryError:
    pass
assert limit // 2 < len(blocks) << 28 < limit
blocks.clear()
assert torch.ones(1 << 28, dtype=torch.uint8, device="cuda").max().item() == 1
