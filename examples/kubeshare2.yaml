# KubeShare 2: labels. gpuslice stands in for its scheduler.
apiVersion: v1
kind: Pod
metadata:
  name: kubeshare2
  labels:
    sharedgpu/gpu_request: "0.25"
    sharedgpu/gpu_limit: "1.0"
    sharedgpu/gpu_mem: "2147483648"
spec:
  schedulerName: kubeshare-scheduler
  containers:
    - name: main
      image: nvidia/cuda:12.9.1-base-ubuntu24.04
      command: [sh, -c, "nvidia-smi && exec sleep infinity"]
