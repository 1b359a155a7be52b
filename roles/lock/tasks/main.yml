---
- name: Keep other runs off the cluster
  run_once: true # noqa: run-once[task]
  gpuslice.cluster.lock:
    needs_api: "{{ lock_needs_api | default(true) }}"
