---
- name: Survey the cluster
  delegate_to: localhost
  run_once: true # noqa: run-once[task]
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  gpuslice.cluster.cluster_info:
    kubeconfig: "{{ gpuslice_kubeconfig }}"
    context: "{{ gpuslice_kube_context }}"
    namespace: "{{ gpuslice_namespace }}"
  register: __preflight_cluster

- name: Survey the hosts
  gpuslice.cluster.host_info:
    python: "{{ gpuslice_python }}"
  register: __preflight_host

- name: Read containerd's configuration
  when: preflight_host.engine.config is defined
  gpuslice.cluster.containerd_plan:
    engine: "{{ preflight_host.engine }}"
  no_log: true # It may hold a registry's password.
  register: __preflight_config

- name: Decide
  run_once: true # noqa: run-once[task]
  block:
    - name: Assess the hosts and the cluster
      vars:
        __preflight_configs: "{{ ansible_play_hosts | gpuslice.cluster.of_hosts(hostvars, '__preflight_config') }}"
      ansible.builtin.set_fact:
        preflight_report: >-
          {{ preflight_hosts | combine(__preflight_configs, recursive=true)
             | gpuslice.cluster.assess(preflight_cluster, preflight_version_set,
                                       namespace=gpuslice_namespace,
                                       allow_downgrade=gpuslice_allow_downgrade | bool) }}

    - name: Warn
      when: preflight_report.warnings | length > 0
      ansible.builtin.debug:
        msg: "{{ preflight_report.warnings }}"

    - name: Stop before anything is changed
      when: preflight_report.problems | length > 0
      ansible.builtin.fail:
        msg: "{{ preflight_report.problems }}"
