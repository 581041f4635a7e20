import sys

import pytest

pytest.importorskip("distributed")

from gpuboost.dask import allocator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="glibc's settings")


@pytest.fixture
def settings(monkeypatch):
    made = []
    monkeypatch.setattr(allocator, "_set_thresholds", lambda *sizes: made.append(sizes))
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    return made


def test_the_last_task_to_leave_restores_the_workers_settings(settings, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with pytest.raises(KeyError), allocator.reusing_memory():
        with allocator.reusing_memory():
            pass
        assert settings[-1] == (allocator.REUSING_TRIM_BYTES, allocator.REUSING_MMAP_BYTES)
        raise KeyError
    assert settings[-1] == (65536, allocator.DEFAULT_MMAP_BYTES)


def test_other_processes_are_left_alone(settings, monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    with allocator.reusing_memory():
        assert not settings
