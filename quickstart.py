"""Set up .venv on a fresh machine, then run the demo or the tests.

python3 quickstart.py demo    find objects in a photo, then train on generated shapes
python3 quickstart.py test    install every extra but litert, and run the tests

YOLOV1_VENV names another folder than .venv.
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("YOLOV1_VENV", ".venv")
WINDOWS = os.name == "nt"
PYTHON = VENV / ("Scripts/python.exe" if WINDOWS else "bin/python")
PIP = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
TORCH_INDEX = "https://download.pytorch.org/whl/"
COMMANDS = {
    "demo": ["-m", "yolov1", "demo"],
    "test": ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"],
}


def requirements(extras: bool) -> list[str]:
    """The project itself is not installed: a clone runs as it is."""
    import tomllib  # which an older Python lacks

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = project["optional-dependencies"] if extras else {}
    groups.pop("litert", None)  # 1 GB, and it holds torch back
    return [*project["dependencies"], *(name for group in groups.values() for name in group)]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def torch_build(system: str, card: str) -> str:
    """The build that suits, or "" if that is PyPI's: CUDA 13 on Linux, and no CUDA elsewhere.

    `card` is nvidia-smi's "driver version, compute capability", or "" if there is none.
    """
    if not (found := re.match(r"(\d+)[\d.]*, (\d+\.\d+)", card)):
        return "cpu" if system == "linux" and not card else ""
    driver, capability = map(float, found.groups())
    # CUDA 13 needs Turing and driver 580; CUDA 12.6 stops before Blackwell.
    if driver < 580 and capability >= 10:
        cure = f"update its driver from {driver:.0f} to 580 or later"
        print(f"warning: torch can't use your card until you {cure}", flush=True)
    if capability < 7.5 or (driver < 580 and capability < 10):
        return "cu126"
    return "cu130" if system == "win32" else ""


def install_torch() -> None:
    """If it is missing, or can't use the card. pip takes any build as meeting the requirement."""
    query = "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"
    card = output_of("nvidia-smi", *query) if shutil.which("nvidia-smi") else ""
    build = torch_build(sys.platform, card)
    version = output_of(PYTHON, "-c", "import importlib.metadata as m; print(m.version('torch'))")
    lacks_cuda = "+cpu" in version or (WINDOWS and "+cu" not in version)
    if not build or (version and not (build != "cpu" and lacks_cuda)):
        return
    print(f"installing torch's {build} build from {TORCH_INDEX}{build}", flush=True)
    source = "--index-url", TORCH_INDEX + build, "--retries=1", "--force-reinstall", "--no-deps"
    if subprocess.call([PYTHON, *PIP, *source, "torch", "torchvision"]):
        cost = "brings about 4 GB of CUDA" if build == "cpu" else "may not use your card"
        print(f"warning: that failed, so torch comes from PyPI, whose build {cost}", flush=True)


def write_path(python: Path) -> None:
    """So that `from yolov1 import …` finds the clone from any folder."""
    code = "import sysconfig; print(ascii(sysconfig.get_path('purelib')))"
    packages = Path(ast.literal_eval(output_of(python, "-c", code)))
    # As code, since a plain line of a .pth file is read in the system's encoding.
    (packages / "yolov1-clone.pth").write_text(f"import sys; sys.path.append({str(ROOT)!a})\n")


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
    write_path(PYTHON)
    print(f"installing into {VENV.name}; the first time, torch takes a few minutes", flush=True)
    install_torch()
    status = subprocess.call([PYTHON, *PIP, *requirements(extras=name == "test")])
    return status or subprocess.call([PYTHON, *COMMANDS[name], *rest], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
