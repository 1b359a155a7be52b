---
- name: Install gpuslice
  ansible.builtin.import_playbook: playbooks/site.yml
