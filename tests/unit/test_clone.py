"""In a clone, ansible.cfg puts collections/ ahead of an installed gpuslice, so it must have every playbook.

It links them one by one, since a link to playbooks/ would make a loop.
"""

from tests.lab.shell import REPOSITORY


def test_every_playbook_answers_to_its_collection_name():
    links = (REPOSITORY / "collections/ansible_collections/gpuslice/cluster/playbooks").iterdir()
    assert {link.resolve() for link in links} == set((REPOSITORY / "playbooks").resolve().glob("*.yml"))
