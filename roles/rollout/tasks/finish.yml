---
- name: Look at the cluster again
  run_once: true # noqa: run-once[task]
  when: __rollout_state != 'stopped' and not __rollout_back | bool
  block:
    - name: Survey the cluster
      gpuslice.cluster.cluster_info:
      register: __rollout_cluster

    - name: Use the new survey
      ansible.builtin.set_fact:
        preflight_cluster: "{{ __rollout_cluster }}" # noqa: var-naming[no-role-prefix]
        __rollout_delay: >-
          {{ __rollout_cluster | gpuslice.cluster.services_delay(build_result.images, __rollout_outcomes) }}

- name: Move the services to the new release
  when: __rollout_delay is defined and __rollout_delay | length == 0
  ansible.builtin.include_tasks: services.yml

- name: Remove what is no longer used
  when: rollout_services is defined and rollout_services.result is not match('FAILED')
  ansible.builtin.include_role: {name: gpuslice.cluster.prune}

- name: Remove the services
  when: __rollout_back | bool and __rollout_outcomes.values() | rejectattr('result', 'eq', 'done') | list | length == 0
  ansible.builtin.include_role: {name: gpuslice.cluster.uninstall, tasks_from: rest}

- name: Say what an unfinished migration means
  run_once: true # noqa: run-once[task]
  when:
    - rollout_playbook == 'migrate'
    - __rollout_outcomes.values() | selectattr('result', 'match', 'done') | list | length
      < __rollout_plans.values() | selectattr('changes') | list | length
  ansible.builtin.debug:
    msg: >-
      Both systems are in the cluster, and new shares run only on
      {{ "the old system's" if __rollout_back | bool else "gpuslice's" }} nodes. Run migrate.yml again: with
      gpuslice_migrate_back to end on the old system, or without it to end on gpuslice.

- name: Result
  run_once: true # noqa: run-once[task]
  ansible.builtin.debug:
    msg: >-
      {{ __rollout_plans | gpuslice.cluster.outcome_table(
           preflight_report.nodes, __rollout_outcomes, none if __rollout_back | bool else __rollout_of_services) }}
  vars:
    __rollout_of_services: >-
      {{ rollout_services | default(
           {'result': 'done', 'detail': ''} if __rollout_deployed_early | default(false)
           else {'result': 'not started', 'detail': __rollout_delay | default('')}) }}
  failed_when: __rollout_state == 'stopped' or __rollout_of_services.result is match('FAILED')
