"""Drives tests/faults/stepper.c, which names the steps that the launcher and the server take."""

import contextlib
import ctypes
import mmap
import shutil
from collections import Counter

from watched import STAND_INS

OFF, LIST, HOLD, FAIL = range(4)
Name = ctypes.c_char * 64


class Control(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("mode", "to_pass", "reached", "seen_count")),
        ("target", Name),
        ("seen", Name * 4096),
    )


class Stepper:
    def __init__(self, folder):
        path = folder / "control"
        path.write_bytes(bytes(ctypes.sizeof(Control)))
        path.chmod(0o666)
        with path.open("r+b") as file:
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {"LD_PRELOAD": shutil.copy(STAND_INS / "stepper.so", folder), "STEPPER_CONTROL": str(path)}

    @contextlib.contextmanager
    def listing(self):
        """Yields a list that then gets each step: its name, and how many of that name came before."""
        steps, before = [], Counter()
        self.control.seen_count, self.control.mode = 0, LIST
        yield steps
        self.control.mode = OFF
        for seen in self.control.seen[: self.control.seen_count]:
            name = seen.value.decode()
            steps.append((name, before[name]))
            before[name] += 1

    @contextlib.contextmanager
    def at(self, step, mode):
        """With HOLD, whoever comes to the step waits there until the block ends. With FAIL it gets EMFILE."""
        self.control.target, self.control.to_pass = step[0].encode(), step[1]
        self.control.reached, self.control.mode = 0, mode
        try:
            yield
        finally:
            self.control.mode = OFF

    @property
    def reached(self):
        return bool(self.control.reached)
