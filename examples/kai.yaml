# KAI: a quarter of a GPU's time and memory.
apiVersion: v1
kind: Pod
metadata:
  name: kai
  annotations:
    gpu-fraction: "0.25"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
