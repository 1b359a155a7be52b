"""The smallest edit that makes containerd read CDI specs. Every other byte stays as it is.

We edit the file in force and add no drop-in: before version 2, containerd replaces a plugin's whole section
with that of the last file that has one, so a drop-in would have to copy the site's settings and go stale.
"""

from __future__ import annotations

import hashlib
import posixpath
from typing import Any, Callable, List, NamedTuple, Tuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ..module_utils.commands import InstallError
from ..module_utils.containerd import CDI_DIRECTORIES

CRI_SECTIONS = {
    2: "io.containerd.grpc.v1.cri",
    3: "io.containerd.cri.v1.runtime",
    4: "io.containerd.cri.v1.runtime",
}
MOST_FILES = 200
# Takes paths and patterns; gives the path and text of each file that matches.
ReadFiles = Callable[[List[str]], List[Tuple[str, str]]]


class ConfigFile(NamedTuple):
    path: str
    text: str
    settings: dict[str, Any]


class Edit(NamedTuple):
    path: str
    content: str
    replaces: str


def load(main: str, read: ReadFiles) -> list[ConfigFile]:
    """The main file and all that it imports, in containerd's order: later ones win."""
    files = [_parse(path, text) for path, text in read([main]) or [(main, "")]]
    for file in files:
        patterns = [posixpath.join(posixpath.dirname(file.path), name) for name in _imports(file)]
        for path, text in read([posixpath.normpath(pattern) for pattern in patterns]) if patterns else []:
            if all(path != loaded.path for loaded in files):
                files.append(_parse(path, text))
        if len(files) > MOST_FILES:
            raise InstallError(f"{main} imports more than {MOST_FILES} files. Check its `imports`.")
    return files


def plan(files: list[ConfigFile], engine_major: int) -> Edit | None:
    """None if the files need no change."""
    main_version = _version(files[0], 1 if files[0].settings else 2)
    names = [CRI_SECTIONS.get(_version(file, main_version), "cri") for file in files]
    sections = [_section(file, name) for file, name in zip(files, names)]
    index = max((i for i, section in enumerate(sections) if section is not None), default=0)
    in_force = sections[index] or {}
    if engine_major >= 2:
        in_force = {key: value for section in sections for key, value in (section or {}).items()}
    wanted = _missing_keys(in_force, on_by_default=engine_major >= 2)
    if not wanted:
        return None
    file = files[index]
    if names[index] == "cri":
        raise InstallError(
            f"{file.path} is in containerd's version 1 format, or lacks a `version` line. "
            "Convert it to `version = 2`; `containerd config dump` shows the result."
        )
    return Edit(file.path, _merge(file, names[index], wanted), hashlib.sha256(file.text.encode()).hexdigest())


def _missing_keys(section: dict[str, Any], on_by_default: bool) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    if section.get("enable_cdi", on_by_default) is not True:
        wanted["enable_cdi"] = True
    directories = section.get("cdi_spec_dirs", CDI_DIRECTORIES)
    if not any(posixpath.normpath(str(path)) in CDI_DIRECTORIES for path in directories):
        wanted["cdi_spec_dirs"] = [*directories, CDI_DIRECTORIES[0]]
    return wanted


def _merge(file: ConfigFile, section: str, wanted: dict[str, Any]) -> str:
    newline = "\r\n" if "\r\n" in file.text else "\n"
    text = file.text if file.text.endswith("\n") or not file.text else file.text + newline
    expected = tomlkit.parse(text).unwrap()
    if not file.settings:
        text += f"version = 2{newline}"
        expected["version"] = 2
    expected.setdefault("plugins", {}).setdefault(section, {}).update(wanted)
    for attempt in (_set_in_place, _append_table):
        try:
            merged = attempt(text, section, wanted)
            if newline != "\n":
                merged = merged.replace(newline, "\n").replace("\n", newline)
            if tomlkit.parse(merged).unwrap() == expected:
                return merged
        except (TOMLKitError, KeyError):
            continue
    keys = tomlkit.dumps(wanted).strip().replace("\n", " and ")
    raise InstallError(f'{file.path} cannot be edited safely. Set {keys} in its [plugins."{section}"].')


def _set_in_place(text: str, section: str, wanted: dict[str, Any]) -> str:
    document: Any = tomlkit.parse(text)
    for key, value in wanted.items():
        document["plugins"][section][key] = value
    merged = tomlkit.dumps(document)
    # tomlkit gathers a table's scattered parts as it writes; then the site's order would be lost.
    if _other_lines(merged, wanted) != _other_lines(text, wanted) and not _is_replacing(
        text, section, wanted
    ):
        raise KeyError(section)
    return merged


def _is_replacing(text: str, section: str, wanted: dict[str, Any]) -> bool:
    return bool(tomlkit.parse(text).unwrap()["plugins"][section].keys() & wanted.keys())


def _other_lines(text: str, wanted: dict[str, Any]) -> list[str]:
    return [line for line in text.splitlines() if line.strip() and not any(key in line for key in wanted)]


def _append_table(text: str, section: str, wanted: dict[str, Any]) -> str:
    """TOML lets a table's own header follow those of its sub-tables."""
    keys = "".join(f"  {line}\n" for line in tomlkit.dumps(wanted).splitlines())
    return f'{text}\n[plugins."{section}"]\n{keys}'


def _parse(path: str, text: str) -> ConfigFile:
    try:
        return ConfigFile(path, text, tomlkit.parse(text).unwrap())
    except (TOMLKitError, RecursionError) as error:
        raise InstallError(
            f"{path} is not valid TOML: {error}. Repair it before containerd restarts."
        ) from error


def _imports(file: ConfigFile) -> list[str]:
    imports = file.settings.get("imports", [])
    if not isinstance(imports, list) or not all(isinstance(name, str) for name in imports):
        raise InstallError(f"`imports` in {file.path} is not a list of paths. Repair it.")
    return imports


def _version(file: ConfigFile, default: int) -> int:
    version = file.settings.get("version", default)
    if version not in (1, *CRI_SECTIONS):
        raise InstallError(f"{file.path} has version {version!r}, and gpuslice knows only 2, 3 and 4.")
    return int(version)


def _section(file: ConfigFile, name: str) -> dict[str, Any] | None:
    plugins = file.settings.get("plugins", {})
    section = plugins.get(name) if isinstance(plugins, dict) else plugins
    if section is not None and not isinstance(section, dict):
        raise InstallError(f'[plugins."{name}"] in {file.path} is not a table. Repair it.')
    return section
