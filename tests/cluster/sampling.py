"""Watching a cluster while a test works on it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.lab.shell import LabError


@contextmanager
def sampling(probe):
    """Gives a list that fills with the probe's answers. A probe that raises fails the test."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(1):
            with suppress(LabError):  # the API server is away
                samples.append(probe())

    with ThreadPoolExecutor() as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
    sampler.result()
