import pytest

from tests.native.machine import Machine, build


@pytest.fixture(scope="session")
def native():
    return build()


@pytest.fixture(scope="session")
def sanitized_native():
    return build("sanitized", "--sanitize")


@pytest.fixture
def machine(tmp_path, native):
    """As released."""
    with Machine(tmp_path, native) as made:
        yield made


@pytest.fixture
def checked_machine(tmp_path, sanitized_native):
    """With the hook and the driver under ASan and UBSan."""
    with Machine(tmp_path, sanitized_native, sanitized=True) as made:
        yield made
