---
packages_plan: >-
  {{ preflight_host.packages | gpuslice.cluster.package_plan(preflight_version_set, gpuslice_toolkit_repository_url) }}
