"""SIGTERM ends a stuck run, and the library changes nothing in its caller's process."""

import ctypes
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import warnings

import cv2
import jax
import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax import process
from ssod_jax.backend import compiling

STUCK_IN_C = """
process.GRACE_SECONDS = 0.1
with process.stop_requests(threading.Event()):
    mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    lock(mutex), lock(mutex)
"""
STUCK_AT_EXIT = """
threading.Thread(target=threading.Event().wait).start()
process.end_within(0.1, 3)
"""


@pytest.mark.parametrize(("script", "status"), [(STUCK_IN_C, 130), (STUCK_AT_EXIT, 3)], ids=["in C", "at exit"])
def test_a_stuck_process_ends(script, status):
    imports = "import ctypes, os, signal, threading; from ssod_jax import process"
    assert subprocess.run([sys.executable, "-c", imports + script], timeout=120).returncode == status


def test_the_library_leaves_its_callers_process_alone(tmp_path, monkeypatch):
    def settings():
        handlers = [signal.getsignal(number) for number in process.STOP_SIGNALS], logging.root.handlers[:]
        return dict(os.environ), dict(jax.config.values), warnings.filters[:], gc.get_freeze_count(), handlers

    def use(folder):
        run = ssod_jax.train(tiny_config({"train.steps": 1}), folder)
        ssod_jax.load(folder)(run.dataset().split("train")[0].image)

    use(tmp_path / "owned")  # Other libraries have their own ways on first use.
    monkeypatch.setattr(process, "_owned", threading.Event())
    for module, name in (compiling, "_set_up"), (cv2, "setNumThreads"), (ctypes, "CDLL"):
        monkeypatch.setattr(module, name, None)
    before = settings()
    use(tmp_path / "guest")
    assert settings() == before
