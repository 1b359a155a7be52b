---
- name: Add NVIDIA's repository unless the host has it
  when: packages_plan.install | length > 0 and not packages_plan.adopted
  block:
    - name: Fetch the repository's key
      ansible.builtin.get_url:
        url: "{{ packages_plan.key.url }}"
        dest: "{{ packages_plan.key.path }}"
        force: true
        mode: "0644"

    - name: Write the apt source
      ansible.builtin.copy:
        content: "{{ packages_plan.source.line }}\n"
        dest: "{{ packages_plan.source.path }}"
        mode: "0644"

- name: Install the NVIDIA Container Toolkit
  # In check mode apt may not know the repository yet; the next task reports the change.
  when: packages_plan.install | length > 0 and not ansible_check_mode
  environment:
    NEEDRESTART_SUSPEND: "1" # Ubuntu would restart unrelated services afterwards.
  ansible.builtin.apt:
    name: "{{ packages_plan.install }}"
    update_cache: true
    install_recommends: false
    fail_on_autoremove: true
    allow_change_held_packages: true
    allow_downgrade: "{{ gpuslice_allow_downgrade }}"
    lock_timeout: 300

- name: Say what would be installed and held
  when: packages_plan.hold | length > 0 and ansible_check_mode
  ansible.builtin.debug:
    msg:
      install: "{{ packages_plan.install }}"
      hold: "{{ packages_plan.hold }}"
  changed_when: true

# dpkg_selections takes one package a call.
- name: Hold the engine and the toolkit
  when: packages_plan.hold | length > 0
  ansible.builtin.command:
    argv: "{{ ['apt-mark', 'hold'] + packages_plan.hold }}"
  changed_when: true
