"""Asks for driver functions by name, and says which library's which export came back."""

import ctypes
import json
import sys
from pathlib import Path


class _Info(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _describe(pointer):
    info = _Info()
    if not pointer or not ctypes.CDLL(None).dladdr(ctypes.c_void_p(pointer), ctypes.byref(info)):
        return None
    return [Path(info.file.decode()).name, info.name.decode()]


def replay(path, getter):
    lookup, answers = getattr(ctypes.CDLL("libcuda.so.1"), getter), []
    for name, version, flags in json.loads(Path(path).read_text()):
        pointer = ctypes.c_void_p()
        status = lookup(name.encode(), ctypes.byref(pointer), version, ctypes.c_uint64(flags), None)
        answers.append([status, _describe(pointer.value)])
    json.dump(answers, sys.stdout)


def by_dlsym(names):
    driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    found = [
        [_describe(ctypes.cast(getattr(library, name, None), ctypes.c_void_p).value) for name in names]
        for library in (driver, ctypes.CDLL(None))
    ]
    json.dump(found, sys.stdout)


def start_runtime(path):
    ctypes.CDLL(path).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
