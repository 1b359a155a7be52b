# NVIDIA's device plugin: a whole GPU, which no other pod shares.
apiVersion: v1
kind: Pod
metadata:
  name: nvidia
spec:
  nodeSelector:
    nvidia.com/gpu.present: "true"
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
      resources:
        limits:
          nvidia.com/gpu: 1
