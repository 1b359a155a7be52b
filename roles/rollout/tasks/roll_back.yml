---
- name: Note the failure
  ansible.builtin.set_fact:
    rollout_outcome:
      result: FAILED, left cordoned
      detail: >-
        {{ ansible_failed_task.name }}:
        {{ ansible_failed_result.msg | default(ansible_failed_result.held | default('')) }}

# Pods may still run there, so not even a host that an earlier run began to change is restored.
- name: Release a node that failed before it was emptied
  when: __rollout_held is not defined and not __rollout_node.rollout.changing | default(false)
  block:
    # This needs the lock, without which the way back may be another run's.
    - name: Uncordon, if we cordoned
      gpuslice.cluster.rollout_step: {step: finish}

    - name: Drop the way back
      gpuslice.cluster.snapshot: {state: absent}

    - name: Note that it is as it was
      ansible.builtin.set_fact:
        rollout_outcome: "{{ rollout_outcome | combine({'result': 'FAILED, unchanged'}) }}"
  rescue:
    - name: Note that releasing it failed too
      ansible.builtin.set_fact:
        rollout_outcome: "{{ rollout_outcome | gpuslice.cluster.failed_again(ansible_failed_result.msg) }}"

- name: Return to the previous packages, configuration and release
  when: __rollout_held is defined and not __rollout_back | bool
  block:
    - name: Stop new placements
      gpuslice.cluster.rollout_step: {step: halt}

    - name: Restore the host
      gpuslice.cluster.snapshot: {state: restored}
      register: __rollout_restored
      ignore_unreachable: true

    # Ansible would end the run there, without the report.
    - name: Give up on a host that does not answer
      when: __rollout_restored is unreachable
      ansible.builtin.fail:
        msg: "{{ __rollout_restored.msg }}"

    - name: Reboot into the previous driver
      when: "'driver' in __rollout_restored.families"
      ansible.builtin.reboot: {reboot_timeout: 1800}

    - name: Let the old plugin return
      when: not __rollout_begun.enabled
      gpuslice.cluster.forget_node: {node: "{{ preflight_node }}", keep_images: true}

    - name: Wait for the old plugin
      when: not __rollout_begun.enabled and rollout_plan.takes_over and __rollout_node.rivals | length > 0
      gpuslice.cluster.rollout_step: {step: await_old_plugin}

    - name: Check the node again
      when: __rollout_begun.enabled
      ansible.builtin.import_tasks: check.yml
      vars:
        __rollout_image: >-
          {{ (preflight_cluster | gpuslice.cluster.installed_images([preflight_node])).get(
               preflight_node, build_result.hosts[inventory_hostname].image.name) }}

    - name: Release the node
      ansible.builtin.import_tasks: release.yml

    - name: Note the rollback
      ansible.builtin.set_fact:
        rollout_outcome: "{{ rollout_outcome | combine({'result': 'FAILED, rolled back'}) }}"
  rescue:
    - name: Note that the way back failed too
      ansible.builtin.set_fact:
        rollout_outcome: "{{ rollout_outcome | gpuslice.cluster.failed_again(ansible_failed_result.msg) }}"
