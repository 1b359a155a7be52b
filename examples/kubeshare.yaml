# KubeShare 1: a SharePod, and a Deployment whose pod joins it on the GPU called "team".
apiVersion: kubeshare.nthu/v1
kind: SharePod
metadata:
  name: kubeshare
  annotations:
    kubeshare/gpu_request: "0.3"
    kubeshare/gpu_limit: "0.6"
    kubeshare/gpu_mem: "1073741824"
    kubeshare/GPUID: team
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubeshare-deployment
spec:
  selector:
    matchLabels: {app: kubeshare-deployment}
  template:
    metadata:
      labels: {app: kubeshare-deployment}
      annotations:
        kubeshare/gpu_request: "0.2"
        kubeshare/gpu_limit: "1.0"
        kubeshare/gpu_mem: 1536Mi
        kubeshare/GPUID: team
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.9.1-base-ubuntu24.04
          command: [sh, -c, "nvidia-smi && exec sleep infinity"]
