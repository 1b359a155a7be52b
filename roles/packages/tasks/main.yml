---
- name: Install and hold the packages
  when: preflight_host.plan.packages.summary | length > 0
  gpuslice.cluster.packages:
    plan: "{{ preflight_host.plan.packages }}"
  register: packages_result

# A rollout reboots first, and surveys the host itself.
- name: Try a driver that was just installed
  when: preflight_host.plan.reboot and rollout_plan is not defined and not ansible_check_mode
  block:
    - name: Load the driver
      ansible.builtin.command: nvidia-smi -L
      register: __packages_driver
      changed_when: true
      failed_when: false

    - name: Stop at a driver that needs a reboot
      when: __packages_driver.rc != 0
      ansible.builtin.fail:
        msg: >-
          The driver is installed and does not load, as when nouveau has the cards.
          Run upgrade.yml, which reboots.

    - name: Find the GPUs
      ansible.builtin.include_role: {name: gpuslice.cluster.preflight, tasks_from: again}
