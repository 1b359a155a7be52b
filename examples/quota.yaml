# A namespace's shares, in whichever dialect, may add up to 1.5 GPUs and 24 GiB. Whole GPUs count apart.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
spec:
  hard:
    requests.gpuslice.io/milligpu: 1500
    requests.gpuslice.io/memory: 24Gi
    requests.nvidia.com/gpu: 1
