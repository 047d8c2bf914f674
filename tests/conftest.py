import importlib
import os

import pytest

import cases


def missing(reason):
    """Skip for want of something, except under CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data."""
    if not (cases.DATA / "bench" / "cases.json").exists():
        missing(f"no real data in {cases.DATA}; set STAMAPPER_DATA")
    return cases.DATA


@pytest.fixture(scope="session")
def load_case(shared):
    return cases.load


@pytest.fixture(scope="session")
def need():
    """Import an optional module."""

    def module(name):
        if importlib.util.find_spec(name) is None:
            missing(f"{name} is not installed")
        return importlib.import_module(name)

    return module


@pytest.fixture(scope="session")
def lacking():
    return missing
