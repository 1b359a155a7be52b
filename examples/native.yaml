# 30 % of a GPU's time guaranteed, at most 60 %, and 4 GiB of its memory.
apiVersion: v1
kind: Pod
metadata:
  name: native
  annotations:
    gpuslice.io/milligpu-limit: "600"
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
      resources:
        limits:
          gpuslice.io/milligpu: 300
          gpuslice.io/memory: 4Gi
