import pytest


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the receipts and batch state of the tests out of their user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def every_kernel():
    """Keeps the provider from declining work on some processors, or on the tests' tiny shapes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CPU_DECLINE", "never")
        yield
