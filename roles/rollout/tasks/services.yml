---
- name: Keep a way back for the services
  run_once: true # noqa: run-once[task]
  gpuslice.cluster.services_snapshot:
  register: __rollout_services

- name: Change the services, or take them back
  run_once: true # noqa: run-once[task]
  block:
    - name: Deploy
      ansible.builtin.import_role: {name: gpuslice.cluster.deploy}

    - name: Run probe pods through the new services
      when: deploy_workloads is changed # noqa: no-handler
      gpuslice.cluster.probe:
        images: >-
          {{ build_result.hosts | gpuslice.cluster.best_to_probe(__rollout_outcomes)
             | gpuslice.cluster.images_by_node(preflight_report.nodes) }}
      register: __rollout_probe
      # One node's own fault must not take the services back.
      failed_when: __rollout_probe is failed or __rollout_probe.failures | length == __rollout_probe.nodes | length

    - name: Note the outcome
      ansible.builtin.set_fact:
        rollout_services: >-
          {{ __rollout_probe.nodes | default({})
             | gpuslice.cluster.services_outcome(__rollout_deployed_early | default(false)) }}
  rescue:
    - name: Note the failure
      ansible.builtin.set_fact:
        rollout_services:
          result: FAILED
          detail: "{{ ansible_failed_result.msg | default(ansible_failed_result.failures | default('')) }}"

    - name: Return to the earlier services
      block:
        - name: Restore the services
          gpuslice.cluster.services_snapshot:
            restore: "{{ __rollout_services.saved }}"

        - name: Wait for the earlier services
          gpuslice.cluster.wait_for_deployments:

        - name: Note the rollback
          ansible.builtin.set_fact:
            rollout_services: "{{ rollout_services | combine({'result': 'FAILED, rolled back'}) }}"
      rescue:
        - name: Note that the way back failed too
          ansible.builtin.set_fact:
            rollout_services: "{{ rollout_services | gpuslice.cluster.failed_again(ansible_failed_result.msg) }}"
