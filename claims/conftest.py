import pytest

from leak.fixtures.plugin import run_of


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    # Under xdist the controller collects nothing, so it must be told that claims are coming.
    run_of(session.config)
