import gc
import sys
import threading
from types import SimpleNamespace

import pytest

from stamapper.bridge.loading import importing


def test_a_module_loads_during_the_block_and_is_whole_after_it(tmp_path, monkeypatch):
    events = SimpleNamespace(began=threading.Event(), worked=threading.Event())
    monkeypatch.setitem(sys.modules, "events", events)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "patient.py").write_text("import events\nevents.began.set()\noverlapped = events.worked.wait(60)")
    with importing(["patient"]):
        assert events.began.wait(60)
        events.worked.set()
    assert sys.modules.pop("patient").overlapped


@pytest.mark.parametrize("collecting", [True, False])
def test_a_failed_import_is_raised_and_leaves_the_collector_as_it_was(collecting, request):
    request.addfinalizer(gc.enable)
    if not collecting:
        gc.disable()
    with pytest.raises(ImportError, match="no_such_module"), importing(["json", "no_such_module"]):
        pass
    assert (gc.isenabled(), gc.get_freeze_count()) == (collecting, 0)


def test_a_library_that_will_not_load_is_an_import_error(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken.py").write_text("import ctypes\nctypes.CDLL('libabsent.so')")
    with pytest.raises(ImportError, match="libabsent"), importing(["broken"]):
        pass


def test_the_error_of_the_block_comes_first():
    with pytest.raises(ZeroDivisionError), importing(["no_such_module"]):
        raise ZeroDivisionError
