"""The layout, the wheel and the walkthrough."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import quickstart
import yolov1
from tests.helpers import FIXTURES, ROOT, python, write

LEVELS = {"utils": 0, "configs": 1, "data": 2, "models": 2, "engine": 3, "tools": 4}


@cache
def imports():
    """For each folder of the source, the other folders that it imports from."""
    graph = defaultdict(set)
    for path in (path for top in LEVELS for path in (ROOT / top).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):  # the wheel's hook rewrites only `from … import`
                assert not {alias.name.split(".")[0] for alias in node.names} & set(LEVELS), path
            elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in LEVELS:
                module = Path(*node.module.split("."))
                folder = module if (ROOT / module / "__init__.py").exists() else module.parent
                graph[path.parent.relative_to(ROOT)].add(folder)
    return {folder: others - {folder} for folder, others in graph.items()}


def test_imports_point_one_way():
    for folder, others in imports().items():
        top = folder.parts[0]
        for other in (other.parts[0] for other in others):
            assert other == top or LEVELS[other] < LEVELS[top], f"{folder} imports {other}"


def test_no_folders_import_each_other_even_through_others():
    """A folder's own files and its sub-folders are one level, and may use each other."""
    apart = {
        folder: {
            other for other in others if folder not in other.parents and other not in folder.parents
        }
        for folder, others in imports().items()
    }
    assert len(list(TopologicalSorter(apart).static_order())) > 15  # or it raises CycleError


def test_no_files_import_each_other_even_for_types():
    graph = {}
    for path in (path for top in LEVELS for path in (ROOT / top).rglob("*.py")):
        found = [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.ImportFrom)]
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        graph[name] = {
            part for n in found for a in n.names for part in (n.module, f"{n.module}.{a.name}")
        }
    assert "engine.train.step" in TopologicalSorter(graph).static_order()  # or it raises CycleError


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    for name in yolov1.__all__:
        assert getattr(yolov1, name).__name__ == name and name in reference


def test_the_wheel_is_one_package_that_works_beside_a_users_own_modules(here):
    ignored = shutil.ignore_patterns(".*", "runs", "datasets", "VOC*", "tests", "__pycache__")
    shutil.copytree(ROOT, "clone", ignore=ignored)
    write("clone/data/VOC2012/JPEGImages/a.jpg")
    assert python("-m", "build", "--no-isolation", "--outdir", "dist", "clone").status == 0
    with zipfile.ZipFile(next(here.glob("dist/*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall("site")
    assert {name.split("/")[0].split("-")[0] for name in names} == {"yolov1"}
    assert not any("bundle" in name for name in names)
    assert "yolov1/models/voc.safetensors" in names and not any("VOC2012" in n for n in names)

    for name in LEVELS:
        write(f"{name}.py", "raise ImportError('the user has one too')")
    released = FIXTURES / "version_1"
    script = "from yolov1 import *; import yolov1; assert callable(train); yolov1.main()"
    arguments = "predict", released / "photo.png", "--weights", released, "--json"
    status, out, err = python("-c", script, *arguments, PYTHONPATH=str(here / "site"))
    assert status == 0, err
    assert json.loads(out)["detections"]


def test_the_walkthrough_runs_and_finds_its_shapes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "docs/walkthrough.ipynb", as_version=4)
    notebook.cells = [c for c in notebook.cells if "downloads" not in c.metadata.get("tags", [])]
    check = "assert sorted(found.labels.tolist()) == sorted(target['labels'].tolist())"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=120).execute()
    assert "image/png" in notebook.cells[-4].outputs[-1]["data"]


@pytest.mark.skipif(os.name == "nt", reason="runs a shell script")
def test_the_quickstarts_command_runs_the_clone_from_any_folder(here):
    quickstart.write_command(Path(sys.executable), here)
    done = subprocess.run([here / "yolov1", "no such"], capture_output=True, text=True, cwd="/")
    assert done.returncode == 2 and "unknown command 'no such'" in done.stderr
