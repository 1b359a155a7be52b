---
# The plays of upgrade.yml and migrate.yml.
- name: Plan and prepare
  hosts: gpu_nodes
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - gpuslice.cluster.gpuslice
    - gpuslice.cluster.lock
    - gpuslice.cluster.repair
    - {role: gpuslice.cluster.rollout, rollout_stage: prepare}

# It goes on to the next node until one has passed, since a busy one is skipped.
- name: Change the canary
  hosts: gpu_nodes
  become: true
  gather_facts: false
  serial: 1
  roles:
    - {role: gpuslice.cluster.rollout, rollout_stage: canary}

- name: Change the other nodes
  hosts: gpu_nodes
  become: true
  gather_facts: false
  serial: "{{ hostvars[groups.gpu_nodes | first].gpuslice_upgrade_serial | default('20%') }}"
  roles:
    - {role: gpuslice.cluster.rollout, rollout_stage: batch}

- name: Finish and report
  hosts: gpu_nodes
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - {role: gpuslice.cluster.rollout, rollout_stage: finish}
