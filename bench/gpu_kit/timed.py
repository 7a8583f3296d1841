"""A command that is ended at a deadline, with what it printed and how far each of snug's phases had come."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

DONE, FAILED, CUT_SHORT, NOT_RUN = "done", "failed", "cut short", "not run"
PROGRESS = re.compile(r"(.+): (\d+)%, [\d:]+ left")
KEPT_LINES = 60


@dataclass
class Phase:
    """From its first line of progress to its last, in seconds since the command began."""

    name: str
    first_second: float
    first_fraction: float
    last_second: float
    last_fraction: float

    def whole_seconds(self) -> float | None:
        """At the pace seen. Progress is in whole percents, so a few of them say little."""
        gained = self.last_fraction - self.first_fraction
        return (self.last_second - self.first_second) / gained if gained >= 0.1 else None


class Command:
    """Starts at once, unless the deadline has passed. Its errors go to a terminal, where snug shows progress often."""

    def __init__(self, words: Sequence[object], environment: Mapping[str, str], deadline: float) -> None:
        self.words = [str(word) for word in words]
        self.status, self.seconds, self.out = NOT_RUN, 0.0, ""
        self.log: list[str] = []
        self.phases: list[Phase] = []
        self._started = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        self._watcher = threading.Thread(target=self._run, args=(environment, deadline))
        self._watcher.start()

    def _note(self, line: str) -> None:
        found, now = PROGRESS.fullmatch(line), round(time.monotonic() - self._started, 2)
        if not found:
            self.log.append(line)
            return
        name, fraction = found[1], int(found[2]) / 100
        if not self.phases or self.phases[-1].name != name or fraction < self.phases[-1].last_fraction:
            self.phases.append(Phase(name, now, fraction, now, fraction))
        # Only a gain counts, since a phase may stay at 100% while other work goes on.
        elif fraction > self.phases[-1].last_fraction:
            self.phases[-1].last_second, self.phases[-1].last_fraction = now, fraction

    def _read(self, terminal: int) -> None:
        rest = ""
        # A terminal reports its end as an error.
        with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as stream:
            while piece := stream.read(4096):
                *lines, rest = re.split(r"[\r\n]|\x1b\[K", rest + piece.decode(errors="replace"))
                if PROGRESS.fullmatch(rest):
                    lines, rest = [*lines, rest], ""
                for line in filter(None, lines):
                    self._note(line)

    def _run(self, environment: Mapping[str, str], deadline: float) -> None:
        if deadline <= self._started:
            return
        terminal, errors = pty.openpty()
        reader = threading.Thread(target=self._read, args=(terminal,), daemon=True)
        reader.start()
        with tempfile.TemporaryFile() as out:
            try:
                self._process = subprocess.Popen(
                    self.words,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                    env=environment,
                    start_new_session=True,
                )
                code = self._process.wait(deadline - self._started)
                self.status = FAILED if code else DONE
                self.log += [f"exit status {code}"] if code else []
            except subprocess.TimeoutExpired:
                self.status = CUT_SHORT
            except OSError as error:
                self.status, self.log = FAILED, [str(error)]
            self.seconds = round(time.monotonic() - self._started, 2)
            os.close(errors)
            self.stop()
            reader.join(1)
            out.seek(0)
            self.out = out.read().decode(errors="replace")

    def stop(self) -> None:
        """Ends it, and whatever it started."""
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait(3)

    def wait(self) -> "Command":
        self._watcher.join()
        return self

    def json(self) -> Any:
        """None unless it ran to its end."""
        return json.loads(self.out) if self.status == DONE else None

    def record(self) -> dict[str, Any]:
        return {"status": self.status, "seconds": self.seconds, "command": self.words, "log": self.log[-KEPT_LINES:]}
