---
__deploy_inputs: "{{ preflight_cluster | gpuslice.cluster.template_inputs(build_result.image) }}"
__deploy_node_patches: >-
  {{ preflight_node_names | gpuslice.cluster.node_patches(preflight_cluster, build_result.image.name) }}
__deploy_admission: "{{ lookup('ansible.builtin.template', 'admission.yml.j2') | from_yaml_all | select | list }}"
__deploy_first_time: "{{ not preflight_cluster.webhook_closed }}"
