# vLLM sizes its cache from the memory that it sees, which is the share's. The setting leaves room for the context.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
      annotations:
        gpuslice.io/anti-affinity: vllm # each replica on a GPU of its own
        gpuslice.io/tag-scope: namespace # another team's vllm is no obstacle
    spec:
      enableServiceLinks: false
      containers:
        - name: server
          image: vllm/vllm-openai:v0.11.0
          args: [--model, Qwen/Qwen2.5-1.5B-Instruct, --gpu-memory-utilization, "0.85"]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits:
              gpuslice.io/milligpu: 400
              gpuslice.io/memory: 8Gi
