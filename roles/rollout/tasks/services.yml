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

    - name: Run a probe pod through the new services
      when: deploy_workloads is changed
      gpuslice.cluster.probe:
        images: "{{ {preflight_node: build_result.hosts[inventory_hostname].image.name} }}"
      register: __rollout_probe
      failed_when: __rollout_probe is failed or __rollout_probe.failures | length > 0

    - name: Note the outcome
      ansible.builtin.set_fact:
        rollout_services:
          result: "{{ 'done' if deploy_workloads is changed else 'already there' }}"
          detail: ""
  rescue:
    - name: Note the failure
      ansible.builtin.set_fact:
        rollout_services:
          result: FAILED, rolled back
          detail: "{{ ansible_failed_result.msg | default(ansible_failed_result.failures | default('')) }}"

    - name: Restore the services
      gpuslice.cluster.services_snapshot:
        restore: "{{ __rollout_services.saved }}"

    - name: Wait for the earlier services
      gpuslice.cluster.wait_for_deployments:
