---
- name: Bring the image, when there is no registry
  when: build_result.image.archive is defined and preflight_host.engine.images != [build_result.image.name]
  block:
    - name: Copy the image
      diff: false
      ansible.builtin.copy:
        src: "{{ build_result.image.archive }}"
        dest: /var/cache/gpuslice/
        mode: "0600"

    - name: Import the image
      gpuslice.cluster.containerd_image:
        engine: "{{ preflight_host.engine }}"
        archive: /var/cache/gpuslice/{{ build_result.image.archive | basename }}
        name: "{{ build_result.image.name }}"
