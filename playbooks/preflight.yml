---
- name: Check whether gpuslice can be installed, and change nothing
  hosts: gpu_nodes
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - gpuslice.cluster.gpuslice
    - gpuslice.cluster.preflight
