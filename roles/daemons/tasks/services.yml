---
- name: Make the configuration directory
  ansible.builtin.file:
    path: /etc/gpuslice
    state: directory
    mode: "0755"

- name: Configure the node daemon
  ansible.builtin.copy:
    content: "{{ __daemons_node_config | to_nice_json }}\n"
    dest: /etc/gpuslice/node.json
    mode: "0644"
  register: __daemons_config

- name: Install the units
  loop: [gpuslice-arbiter, gpuslice-node]
  ansible.builtin.template:
    src: "{{ item }}.service.j2"
    dest: /etc/systemd/system/{{ item }}.service
    mode: "0644"
  register: __daemons_units

# Not a handler: an interrupted run would lose it, and leave the old release running under the new unit.
- name: Start the daemons
  loop: "{{ __daemons_units.results }}"
  loop_control: {loop_var: __daemons_unit, label: "{{ __daemons_unit.item }}"}
  when: not (ansible_check_mode and __daemons_unit is changed)
  vars:
    __daemons_stale: >-
      {{ __daemons_unit is changed
         or (__daemons_unit.item == 'gpuslice-node' and __daemons_config is changed)
         or preflight_host.installation.programs[__daemons_unit.item] != __daemons_python }}
  ansible.builtin.systemd_service:
    name: "{{ __daemons_unit.item }}.service"
    enabled: true
    daemon_reload: "{{ __daemons_stale }}"
    state: "{{ 'restarted' if __daemons_stale | bool else 'started' }}"
