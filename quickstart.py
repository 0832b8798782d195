"""Set up .venv on a fresh machine, then run the demo or the tests.

python3 quickstart.py demo    find objects in a photo, then train on generated shapes
python3 quickstart.py test    install every extra and run the tests

YOLOV1_VENV names another folder than .venv.
"""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("YOLOV1_VENV", ".venv")
WINDOWS = os.name == "nt"
PYTHON = VENV / ("Scripts/python.exe" if WINDOWS else "bin/python")
COMMANDS = {
    "demo": ["-m", "yolov1", "demo"],
    "test": ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"],
}


def requirements(extras: bool) -> list[str]:
    """The project itself is not installed: a clone runs as it is."""
    import tomllib  # which an older Python lacks

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = project["optional-dependencies"].values() if extras else []
    return [*project["dependencies"], *(name for group in groups for name in group)]


def write_command(python: Path, folder: Path) -> None:
    """A `yolov1` that runs the clone. An editable install would be a copy, and miss later edits."""
    words = [str(python), str(ROOT / "yolov1.py")]
    if WINDOWS:
        command = f"@{subprocess.list2cmdline(words)} %*\n"
        (folder / "yolov1.cmd").write_text(command, encoding="oem")
    else:
        (folder / "yolov1").write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
        (folder / "yolov1").chmod(0o755)


def main() -> int:
    name, *rest = sys.argv[1:] or [""]
    if name not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("yolov1 needs Python 3.11 or later")
    if not PYTHON.with_name("pip.exe" if WINDOWS else "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=not WINDOWS)
    write_command(PYTHON, PYTHON.parent)
    print(f"installing into {VENV.name}; the first time, torch takes a few minutes", flush=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    status = subprocess.call([PYTHON, *install, *requirements(extras=name == "test")])
    return status or subprocess.call([PYTHON, *COMMANDS[name], *rest], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
