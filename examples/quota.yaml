# With gpuslice_strict_quota, a namespace's pods may keep 1.5 GPUs and 24 GiB from others, in whichever dialect.
# Without it, whole GPUs, exclusion tags and memory that is a fraction of the GPU escape these two figures.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
spec:
  hard:
    requests.gpuslice.io/milligpu: 1500
    requests.gpuslice.io/memory: 24Gi
    requests.nvidia.com/gpu: 1
