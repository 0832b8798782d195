import pytest
import torch

from configs.recipes import voc_classes
from tests.browser import chromium
from yolov1 import YOLOv1, save_weights


@pytest.fixture(scope="module")
def paper_weights(tmp_path_factory):
    """A linear 7×7×30 whose boxes overlap, in few classes, and with some numbers below 0."""
    torch.manual_seed(0)
    model = YOLOv1(backbone="fast", width=0.1)
    cells = model.network.output.bias.detach().view(49, 30).uniform_(-0.1, 1)
    cells[:, 13:] *= 0.1
    path = tmp_path_factory.mktemp("weights") / "paper.safetensors"
    save_weights(model, voc_classes(), path)
    return path


@pytest.fixture(scope="module")
def tab():
    """One for all tests, since each new one starts a process. Errors gather in `.faults`."""
    with chromium() as browser:
        tab = browser.new_page(has_touch=True)
        tab.faults = faults = []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked.url))
        yield tab


@pytest.fixture
def visit(tab):
    """Opens a page. An error in it, or a request for anything else, fails the test."""

    def open_page(path, width=1280, scheme="light"):
        tab.set_viewport_size({"width": width, "height": 720})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.resolve().as_uri())
        tab.wait_for_selector("#numbers table")
        return tab

    yield open_page
    faults, tab.faults[:] = list(tab.faults), []
    assert not faults
