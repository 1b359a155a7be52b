---
argument_specs:
  main:
    short_description: The public variables of all the other roles
    options:
      gpuslice_kubeconfig:
        type: str
        default: ""
        description: A cluster administrator's kubeconfig on the controller. Empty means the one that kubectl uses.
      gpuslice_kube_context:
        type: str
        default: ""
        description: Its context. Empty means the current one.
      gpuslice_namespace:
        type: str
        default: gpuslice-system
        description: The namespace of the Deployments. It cannot change after the first install.
      gpuslice_version_set:
        type: str
        default: toolkit-1.20
        description: The set of package versions to install and hold.
      gpuslice_allow_downgrade:
        type: bool
        default: false
        description: Whether a toolkit newer than the set's may be replaced.
      gpuslice_toolkit_repository_url:
        type: str
        default: https://nvidia.github.io/libnvidia-container
        description: NVIDIA's package repository or a mirror with its layout, as the hosts reach it.
      gpuslice_python:
        type: str
        default: /usr/bin/python3
        description: The host's Python, 3.10 or later, that the daemons run on.
      gpuslice_base_image:
        type: str
        default: docker.io/library/python:3.13-slim
        description: An image with glibc, libstdc++ and python3 3.10 or later. `docker-archive:PATH` names a file.
      gpuslice_registry:
        type: str
        default: ""
        description: Where to push the image. Empty means that it is imported on the hosts.
      gpuslice_scheduler_image:
        type: str
        default: ""
        description: The kube-scheduler image. Empty means the one on registry.k8s.io of the cluster's version.
      gpuslice_cache_directory:
        type: str
        default: ~/.cache/gpuslice
        description: Where the controller keeps what it has built. It may be deleted between runs.
      gpuslice_wait_seconds:
        type: int
        default: 300
        description: How long to wait for each of the Deployments, the webhook and the probes.
      gpuslice_policy:
        type: str
        default: pack
        choices: [pack, bestfit, spread]
        description: How the scheduler chooses among the GPUs that have room.
      gpuslice_reserve_after_seconds:
        type: int
        default: 300
        description: How long a pod waits for whole GPUs before cards are kept for it and take no new shares.
      gpuslice_gpushare_unit:
        type: str
        default: auto
        choices: [auto, GiB, MiB]
        description: The unit of `aliyun.com/gpu-mem` in gpushare manifests.
      gpuslice_admission_namespaces:
        type: list
        elements: str
        default: []
        description: The namespaces whose pods gpuslice takes charge of. Empty means all.
