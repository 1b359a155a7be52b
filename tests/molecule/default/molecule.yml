---
# The hosts are the lab's; tests/molecule/test_scenarios.py starts it and runs this.
ansible:
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${GPUSLICE_LAB_INVENTORY}
  env:
    ANSIBLE_CONFIG: ${MOLECULE_PROJECT_DIRECTORY}/ansible.cfg
prerun: false
scenario:
  test_sequence: [converge, idempotence, verify]
