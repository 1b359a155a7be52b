---
gpuslice_kubeconfig: ""
gpuslice_kube_context: ""
gpuslice_namespace: gpuslice-system
gpuslice_version_set: toolkit-1.20
gpuslice_allow_downgrade: false
gpuslice_toolkit_repository_url: https://nvidia.github.io/libnvidia-container
gpuslice_python: /usr/bin/python3
gpuslice_base_image: docker.io/library/python:3.13-slim
gpuslice_registry: ""
gpuslice_scheduler_image: ""
gpuslice_cache_directory: ~/.cache/gpuslice
gpuslice_wait_seconds: 300
gpuslice_policy: pack
gpuslice_reserve_after_seconds: 300
gpuslice_gpushare_unit: auto
gpuslice_admission_namespaces: []
