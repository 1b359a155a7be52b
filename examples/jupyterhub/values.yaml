# Values for JupyterHub's Helm chart. pods.yaml shows what each profile asks for.
scheduling:
  userScheduler:
    enabled: false # gpuslice's scheduler chooses the GPU
singleuser:
  profileList:
    - display_name: A little GPU
      description: 2 GiB, and whatever time others leave, up to half
      kubespawner_override:
        extra_annotations:
          gpuslice.io/milligpu-limit: "500"
        extra_resource_limits:
          gpuslice.io/memory: 2Gi
    - display_name: Half a GPU
      description: 8 GiB, and at least half of the time
      kubespawner_override:
        extra_resource_limits:
          gpuslice.io/milligpu: "500"
          gpuslice.io/memory: 8Gi
