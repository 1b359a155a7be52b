---
- name: Keep a way back
  when: not __rollout_back | bool
  gpuslice.cluster.snapshot:
    state: taken
    host: "{{ preflight_host }}"

- name: Fetch the packages while the node still works
  when: not __rollout_back | bool and preflight_host.plan.packages.install | length > 0
  gpuslice.cluster.packages:
    plan: "{{ preflight_host.plan.packages }}"
    fetch_only: true

- name: Cordon
  gpuslice.cluster.rollout_step:
    step: begin
    playbook: "{{ rollout_playbook }}"
    back: "{{ __rollout_back | bool }}"
    drain: "{{ rollout_plan.drain }}"
    gpus: "{{ preflight_host.driver.gpus | default([]) | rejectattr('mig') | list | length }}"
  register: __rollout_begun

- name: Drain
  when: rollout_plan.drain | length > 0
  gpuslice.cluster.rollout_step: {step: drain, scope: "{{ rollout_plan.drain }}"}
  register: __rollout_drain
  # A host that has begun to change cannot just be skipped.
  failed_when: __rollout_drain is failed or (__rollout_begun.changing and __rollout_drain.held | length > 0)

- name: Note the pods that hold the node
  ansible.builtin.set_fact:
    __rollout_held: "{{ __rollout_drain.held | default([]) }}"
