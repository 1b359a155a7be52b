---
- name: Prove that the nodes work
  when: not ansible_check_mode
  delegate_to: localhost
  run_once: true # noqa: run-once[task]
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    - name: Run a probe pod on every node
      gpuslice.cluster.probe:
        kubeconfig: "{{ gpuslice_kubeconfig }}"
        context: "{{ gpuslice_kube_context }}"
        namespace: "{{ gpuslice_namespace }}"
        image: "{{ build_result.image.name }}"
        nodes: "{{ preflight_node_names }}"
        timeout: "{{ gpuslice_wait_seconds }}"
      register: __probe

    - name: Result
      ansible.builtin.debug:
        msg: >-
          {{ preflight_hosts
             | gpuslice.cluster.result_table(preflight_report.nodes, __probe.nodes, preflight_version_set) }}
      failed_when: "'FAILED' in __probe.nodes.values() | map(attribute='outcome')"
