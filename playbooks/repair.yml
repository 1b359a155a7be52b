---
# upgrade.yml does the same, but needs the API server, which may live on the broken host.
- name: Take back hosts that an interrupted run left half changed
  hosts: gpu_nodes
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - gpuslice.cluster.gpuslice
    - {role: gpuslice.cluster.lock, lock_needs_api: false}
    - gpuslice.cluster.repair
