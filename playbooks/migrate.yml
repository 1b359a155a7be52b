---
- name: Take nodes over from another GPU plugin, or hand them back
  ansible.builtin.import_playbook: _rollout.yml
  vars: {rollout_playbook: migrate}
