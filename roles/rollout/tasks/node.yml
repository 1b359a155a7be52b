---
# A failure is an outcome and not an error, so that the batch's other nodes finish and the report is printed.
- name: Note that the node is under way
  ansible.builtin.set_fact:
    rollout_outcome: {result: INTERRUPTED, detail: The host stopped answering. Run this again.}

- name: Change the node, or take it back
  module_defaults:
    gpuslice.cluster.rollout_step: {node: "{{ preflight_node }}"}
  block:
    - name: Empty the node
      ansible.builtin.import_tasks: drain.yml

    - name: Change the host
      when: __rollout_held | length == 0
      ansible.builtin.include_tasks: "{{ 'hand_back.yml' if __rollout_back | bool else 'change.yml' }}"

    - name: Note the outcome
      ansible.builtin.set_fact:
        rollout_outcome:
          result: >-
            {{ 'skipped' if __rollout_held else 'done, no room to probe'
               if __rollout_probe.nodes[preflight_node].outcome | default('') == 'skipped' else 'done' }}
          detail: "{{ (__rollout_held or rollout_plan.changes) | join('; ') }}"

    - name: Release the node
      ansible.builtin.import_tasks: release.yml
  rescue:
    - name: Go back
      ansible.builtin.include_tasks: roll_back.yml
