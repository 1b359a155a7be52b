# gpushare: 3 GiB, which is now a hard limit. No GPU time is guaranteed.
apiVersion: v1
kind: Pod
metadata:
  name: gpushare
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
      resources:
        limits:
          aliyun.com/gpu-mem: 3
