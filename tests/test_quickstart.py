import subprocess
import venv

import pytest

import quickstart
from engine import device
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("system", "card", "installed", "build"),
    [
        ("win32", "581.15, 8.9", "", "cu130"),
        ("win32", "581.15, 8.9", "2.9.0", "cu130"),  # PyPI's, which has no CUDA there
        ("win32", "581.15, 8.9", "2.9.0+cu128", None),
        ("win32", "581.15, 6.1", "", "cu126"),
        ("win32", "", "", None),
        ("linux", "", "", "cpu"),
        ("linux", "", "2.9.0", None),
        ("linux", "550.54.14, 8.6\n550.54.14, 8.6", "", "cu126"),
        ("linux", "580.65.06, 9.0", "", None),
        ("darwin", "", "", None),
    ],
)
def test_torch_is_the_build_for_the_machine(monkeypatch, capsys, system, card, installed, build):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", system)
        patch.setattr(quickstart, "WINDOWS", system == "win32")
        patch.setattr("shutil.which", lambda _: card)
        patch.setattr(
            quickstart, "output_of", lambda _, flag, *a: installed if flag == "-c" else card
        )
        patch.setattr("subprocess.call", lambda words: calls.append(words) or 1)
        quickstart.install_torch()
    indexes = [words[words.index("--index-url") + 1] for words in calls]
    assert indexes == [f"https://download.pytorch.org/whl/{build}"] * bool(build)
    assert ("4 GB" in capsys.readouterr().out) == (build == "cpu")


def test_the_clone_is_importable_from_any_folder(here, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env", symlinks=not quickstart.WINDOWS)
    python = here / "env" / quickstart.PYTHON.relative_to(quickstart.VENV)
    quickstart.write_path(python)
    code = "import importlib.util as u; print(u.find_spec('yolov1').origin)"
    found = subprocess.check_output([python, "-c", code], text=True)
    assert found.strip() == str(ROOT.resolve() / "yolov1.py")


@pytest.mark.parametrize(
    ("card", "is_told"),
    [("575.64.03, 12.0", True), ("580.65.06, 12.0", False), ("550.54.14, 8.6", False)],
)
def test_an_rtx_50_on_an_old_driver_is_told_to_update_it(monkeypatch, capsys, card, is_told):
    quickstart.torch_build("linux", card)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(device, "_nvidia_card", lambda: card)
    device.choose_device()
    out, err = capsys.readouterr()
    assert [("from 575 to 580 or later" in text) for text in (out, err)] == [is_told] * 2
    assert ("pip uninstall" in err) != is_told


def test_the_tests_take_every_extra_but_the_litert_converter():
    wanted = " ".join(quickstart.requirements(extras=True))
    assert "pillow-heif" in wanted and "litert" not in wanted
    assert "pillow-heif" not in " ".join(quickstart.requirements(extras=False))
