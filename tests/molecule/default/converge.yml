---
- name: Install gpuslice
  ansible.builtin.import_playbook: ../../../site.yml
