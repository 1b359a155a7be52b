# Two teams on a cluster of four GPUs. Each can always get its guarantee, and borrows what the other leaves.
apiVersion: gpuslice.io/v1
kind: GpuQueue
metadata:
  name: research
spec:
  namespaces: [research]
  guarantee: 2
  idleAfter: 2h
---
apiVersion: gpuslice.io/v1
kind: GpuQueue
metadata:
  name: ads
spec:
  namespaces: [ads]
  guarantee: 2
  limit: 4
