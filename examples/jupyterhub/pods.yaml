# The GPU requests of the profiles in values.yaml, as pods, for `gpuslice check` and `gpuslice plan`.
apiVersion: v1
kind: Pod
metadata:
  name: jupyter-little
  annotations:
    gpuslice.io/milligpu-limit: "500"
spec:
  containers:
    - name: notebook
      image: quay.io/jupyter/pytorch-notebook:cuda12-latest
      resources:
        limits:
          gpuslice.io/memory: 2Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: jupyter-half
spec:
  containers:
    - name: notebook
      image: quay.io/jupyter/pytorch-notebook:cuda12-latest
      resources:
        limits:
          gpuslice.io/milligpu: "500"
          gpuslice.io/memory: 8Gi
