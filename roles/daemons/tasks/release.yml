---
- name: Bring what the host lacks
  vars:
    __daemons_missing: >-
      {{ [__daemons_release.dependencies, __daemons_release.gpuslice]
         | rejectattr('directory', 'in', preflight_host.installation.directories) }}
  block:
    - name: Copy the release
      loop: "{{ __daemons_missing }}"
      loop_control: {label: "{{ item.directory }}"}
      diff: false
      ansible.builtin.copy:
        src: "{{ item.archive }}"
        dest: /var/cache/gpuslice/
        mode: "0600"

    - name: Unpack the release
      loop: "{{ __daemons_missing }}"
      loop_control: {label: "{{ item.directory }}"}
      gpuslice.cluster.release:
        archive: /var/cache/gpuslice/{{ item.archive | basename }}
        directory: "{{ item.directory }}"
