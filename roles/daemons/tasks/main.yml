---
- name: Install the release
  ansible.builtin.import_tasks: release.yml

- name: Run the daemons
  ansible.builtin.import_tasks: services.yml
