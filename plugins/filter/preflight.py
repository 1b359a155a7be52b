"""Filters that decide whether the install may begin."""

from __future__ import annotations

from functools import reduce
from operator import getitem
from typing import Any, Callable

from ansible.errors import AnsibleFilterError

from ..module_utils.commands import InstallError
from ..plugin_utils.cluster_checks import assess
from ..plugin_utils.settings import setting_problems
from ..plugin_utils.version_sets import load_version_set


def version_set(name: str) -> dict[str, Any]:
    try:
        return load_version_set(str(name))
    except InstallError as error:
        raise AnsibleFilterError(str(error)) from None


def of_hosts(names: list[str], hostvars: Any, *keys: str) -> dict[str, Any]:
    """Each host's value of a variable, or of a key within it."""
    return {name: reduce(getitem, keys, hostvars[name]) for name in names}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {function.__name__: function for function in (assess, of_hosts, setting_problems, version_set)}
