import os
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.helpers import write
from utils.files import read_yaml, safe_name, scratch_folder, write_whole, written_aside
from utils.messages import InputError


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("traffic light", "traffic light"),
        ("犬 50%", "犬 50%"),
        ("a%20b", "a%2520b"),
        ("../a\\b", "..%2Fa%5Cb"),
        ("..", ".%2E"),
        ("a\nb", "a%0Ab"),
        ("caf\udce9", "caf%E9"),  # Latin-1 on a UTF-8 system
        ("nul.x", "%6Eul.x"),
        ("cone", "cone"),
    ],
    ids=ascii,
)
def test_a_safe_name_gives_its_text_back(text, name):
    assert safe_name(text) == name
    assert unquote(name, errors="surrogateescape") == text


def test_long_names_fit_the_file_system_and_stay_apart():
    for text in ("犬" * 300, "犬" * 301, "/" * 100):
        write_whole(Path(f"{safe_name(text)}-1000.png"), "")
    write_whole(Path("a" * 255), "")
    assert len(list(Path().iterdir())) == 4


@pytest.mark.parametrize("repeat", ["[{}]", "{{<<: [{}]}}"])
def test_yaml_that_expands_without_end_is_refused(repeat):
    lines = ["k0: &k0 {a: b}"]
    lines += [f"k{n + 1}: &k{n + 1} " + repeat.format(f"*k{n}," * 9) for n in range(12)]
    assert len(read_yaml(write("few.yaml", "\n".join(lines[:3])))) == 3
    with pytest.raises(InputError, match=r"many\.yaml: is over the limit of 2,000,000"):
        read_yaml(write("many.yaml", "\n".join(lines)))
    with pytest.raises(InputError, match=r"loop\.yaml"):
        read_yaml(write("loop.yaml", "&a [*a]"))


@pytest.mark.parametrize(("refusals", "content"), [(2, "new"), (99, "old")])
def test_a_file_that_a_scanner_holds_open_is_replaced_once_it_lets_go(
    refusals, content, monkeypatch
):
    path, replace, waits = write("last.pt", "old"), os.replace, []

    def held_open(source, target):
        if len(waits) < refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr("os.replace", held_open)
    monkeypatch.setattr("time.sleep", waits.append)
    with pytest.raises(PermissionError, match="last") if content == "old" else nullcontext():
        write_whole(path, "new")
    assert (path.read_text(), os.listdir()) == (content, ["last.pt"]) and sum(waits) < 2


def test_what_is_written_aside_replaces_nothing_and_spares_a_running_command():
    with scratch_folder(Path()) as running, pytest.raises(InputError, match=r"a\.bin: exists"):
        Path("a.bin").write_text("mine")
        try:
            with written_aside(Path()) as aside:
                for name in ("a.bin", "a.xml"):
                    (aside / name).write_text("new")
        finally:
            assert running.is_dir()
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
