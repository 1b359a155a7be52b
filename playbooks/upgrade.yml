---
- name: Upgrade gpuslice, the version set or the driver, node by node
  ansible.builtin.import_playbook: _rollout.yml
  vars: {rollout_playbook: upgrade}
