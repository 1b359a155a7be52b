# HAMi: 3000 MiB and 20 % of one GPU's time, which is both guarantee and ceiling.
apiVersion: v1
kind: Pod
metadata:
  name: hami
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
          nvidia.com/gpucores: 20
