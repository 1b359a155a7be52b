---
- name: Turn CDI on in containerd
  when: preflight_config.edit is not none or not preflight_host.engine.cdi
  gpuslice.cluster.containerd_cdi:
    executable: "{{ preflight_host.engine.executable }}"
    socket: "{{ preflight_host.engine.socket }}"
    config: "{{ preflight_host.engine.config }}"
    path: "{{ preflight_config.edit.path | default(omit) }}"
    content: "{{ preflight_config.edit.content | default(omit) }}"
    replaces: "{{ preflight_config.edit.replaces | default(omit) }}"

- name: Install the unit that makes NVIDIA's CDI spec
  ansible.builtin.copy:
    src: gpuslice-cdi.service
    dest: /etc/systemd/system/gpuslice-cdi.service
    mode: "0644"
  register: __runtime_unit

- name: Make NVIDIA's CDI spec now and at each boot
  when: not (ansible_check_mode and __runtime_unit is changed)
  vars:
    __runtime_stale: >-
      {{ __runtime_unit is changed or packages_plan.install | length > 0
         or not preflight_host.installation.cdi_spec_usable }}
  ansible.builtin.systemd_service:
    name: gpuslice-cdi.service
    enabled: true
    daemon_reload: "{{ __runtime_stale }}"
    state: "{{ 'restarted' if __runtime_stale | bool else omit }}"
