"""Builds the wheel as one package, so that `data` and `utils` collide with nobody's modules."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDERS = ("configs", "data", "engine", "models", "tools", "utils")
SCRIPTS = ("train.py", "predict.py", "evaluate.py", "draw_boxes.py")
ASSETS = ["configs/*.yaml", "configs/pascal_voc_classes.json", "models/*.safetensors"]
ASSETS += ["docs/photo.jpg"]  # for `yolov1 demo`
ASSETS += [f"engine/*/static/*.{kind}" for kind in ("html", "css", "js")]
OWN_IMPORT = re.compile(
    r"^(\s*from )(?=(configs|data|engine|models|tools|utils)[. ])", re.MULTILINE
)


class PackageHook(BuildHookInterface):
    """Stages the source under `yolov1/`, with its own imports rewritten."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self.staging = Path(tempfile.mkdtemp())
        # Only packages: a dataset may lie in data/ too.
        rooms = [path.parent for name in FOLDERS for path in root.glob(f"{name}/*/**/__init__.py")]
        packages = [*FOLDERS, *(room.relative_to(root).as_posix() for room in rooms)]
        patterns = [*(f"{package}/*.py" for package in packages), *ASSETS]
        files = {path.relative_to(root).as_posix(): path for p in patterns for path in root.glob(p)}
        # Not at the top, where `yolov1.train` is the function.
        files |= {f"tools/{name}": root / name for name in SCRIPTS}
        files["__init__.py"] = root / "yolov1.py"

        contents = {
            "py.typed": b"",
            "__main__.py": b"from yolov1 import main\n\nif __name__ == '__main__':\n    main()\n",
        }
        for name, path in files.items():
            contents[name] = path.read_bytes()
            if path.suffix == ".py":
                contents[name] = OWN_IMPORT.sub(r"\1yolov1.", contents[name].decode()).encode()
        for name, content in contents.items():
            staged = self.staging / name
            staged.parent.mkdir(parents=True, exist_ok=True)
            staged.write_bytes(content)
            build_data["force_include"][str(staged)] = f"yolov1/{name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.staging)
