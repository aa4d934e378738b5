import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.context import SpawnProcess
from types import ModuleType

from envs_api import processes


def test_threads_that_start_children_together_leave_the_interpreter_as_it_was(monkeypatch):
    late = [f"imported_meanwhile_{index}" for index in range(4)]

    def start(process):
        name = process._args[-1][0]
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        time.sleep(0.02 * (1 + late.index(name)))

    monkeypatch.setattr(SpawnProcess, "start", start)
    monkeypatch.setattr(processes, "end_with_this_process", lambda pid, patience: None)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    main, path = sys.modules["__main__"], sys.path
    with ThreadPoolExecutor(len(late)) as pool:
        list(pool.map(lambda name: processes.spawn(print, name), late))
    assert set(late) <= set(sys.modules)
    assert sys.modules["__main__"] is main and sys.path is path
    assert "PYTHONSAFEPATH" not in os.environ
