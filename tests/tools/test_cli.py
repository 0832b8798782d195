import os

import pytest

import yolov1
from tests.helpers import command, photo, python
from tools.cli import run

SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.mark.parametrize(
    ("own", "spins"),
    [({}, "10000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)],
)
def test_commands_shorten_the_spin_unless_the_user_chose(monkeypatch, own, spins):
    others = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    monkeypatch.setattr(os, "environ", others | own)
    with pytest.raises(SystemExit):
        run(lambda: 0)
    assert os.environ.get("GOMP_SPINCOUNT") == spins


def test_the_version_is_printed(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["yolov1", "--version"])
    yolov1.main()
    assert capsys.readouterr().out == f"yolov1 {yolov1.__version__}\n"


@pytest.mark.parametrize("name", yolov1._COMMANDS)
def test_each_command_prints_its_help(capsys, name):
    status, out, _ = command(capsys, name, "--help")
    assert status == 0 and out.startswith(f"usage: yolov1 {name} ")
    assert "option_strings" not in out  # argparse fills a bare "% s" with its own variables


def test_a_message_names_the_flag_in_a_command_and_the_keyword_in_python(capsys):
    assert "error: --max-drop needs --data" in command(capsys, "export", "--max-drop", 1).err
    with pytest.raises(ValueError, match=r"^max_drop needs data$"):
        yolov1.export(max_drop=1)


def test_torch_is_imported_only_after_that():
    script = "import sys, yolov1, train, predict, evaluate, draw_boxes, tools.export; "
    script += "print('torch' in sys.modules)"
    assert python("-c", script).out.strip() == "False"


def test_a_command_that_needs_torch_says_so_where_there_is_none():
    script = "import sys, yolov1; sys.modules['torch'] = None; yolov1.main()"
    status, _, err = python("-c", script, "predict", photo("a.jpg"), "--weights", "voc")
    assert status == 2 and err.startswith("error: torch is not installed")


def test_running_out_of_memory_is_one_line_and_a_bug_stays_a_bug(capsys):
    def failing(message):
        def command():
            raise RuntimeError(message)

        return command

    with pytest.raises(SystemExit, match="2"):
        run(failing("CUDA error: CUBLAS_STATUS_ALLOC_FAILED\nwith a long story"))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")
    with pytest.raises(RuntimeError):
        run(failing("shapes differ"))
