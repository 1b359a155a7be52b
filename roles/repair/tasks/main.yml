---
- name: Take back a host that an interrupted run left half changed
  when: not ansible_check_mode
  gpuslice.cluster.snapshot: {state: repaired}
