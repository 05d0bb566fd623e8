import pytest


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the receipts and batch state of the tests out of their user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
