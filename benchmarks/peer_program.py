"""An installed ultralytics, run as a program of its own: offline, and with no usage reports."""

import os
import shutil
import subprocess
from pathlib import Path

from tools.cli import SHORT_SPIN
from utils.messages import InputError

CPU_THREADS = min(8, max(1, (os.cpu_count() or 1) - 1))  # it takes these, whatever it is told


class Ultralytics:
    """Its `yolo` command, which keeps its settings and results in `folder`."""

    def __init__(self, command: str, folder: Path, threads: int) -> None:
        if not (found := shutil.which(command)):
            raise InputError(f"--yolo {command}: no such command; install ultralytics elsewhere")
        self.command, self.folder = os.path.abspath(found), folder
        self.environment = {k: v for k, v in os.environ.items() if SHORT_SPIN.get(k) != v} | {
            "TORCH_HOME": str(folder),
            "YOLO_CONFIG_DIR": str(folder),
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "OMP_NUM_THREADS": str(threads),
        }
        self._run("settings", "sync=False")

    def detect(self, mode: str, **options: object) -> str:
        """Train or predict, and return what it printed."""
        options |= {"project": self.folder, "name": mode}
        return self._run("detect", mode, *(f"{key}={value}" for key, value in options.items()))

    def _run(self, *words: str) -> str:
        done = subprocess.run(
            [self.command, *words],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if done.returncode:
            raise InputError(f"{self.command} failed:\n{done.stdout[-1000:]}")
        return done.stdout
