from importlib.metadata import version

import pytest

from stamapper import doctor


def test_a_working_installation_is_ready():
    report = doctor.doctor()
    assert f"torch {version('torch')}" in report
    assert "Device: c" in report
    assert report.endswith("The engine is ready.")


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "LD_PRELOAD"),
        ("OMP: Error #15: Initializing libomp.dylib, but found libomp.dylib already initialized.", "Two OpenMP"),
        ("ModuleNotFoundError: No module named 'torch'", "library is missing"),
    ],
)
def test_a_trial_that_dies_is_explained(monkeypatch, failure, advice):
    monkeypatch.setattr(doctor, "TRIAL", f"import os; os.write(2, {failure.encode()!r}); os._exit(134)")
    report = doctor.doctor()
    assert "status 134" in report
    assert failure in report
    assert advice in report
    assert len(doctor.explain(failure)) == 1
    assert "is ready" not in report
