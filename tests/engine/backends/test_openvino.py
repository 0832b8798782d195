import numpy as np
import torch

from configs.backbones import TRANSFORMERS
from data.resize import Resize
from engine.backends import tracing
from engine.backends.openvino import import_without_telemetry
from models.backbones.dinov2 import VisionTransformer


class Positions(VisionTransformer):
    """The part of DINOv2 that follows the input's shape. All of it takes long to trace."""

    def forward(self, images):
        return tuple(self.positions(*images.shape[2:]) + n for n in range(3))


def test_it_runs_dinov2s_positions_for_an_input_of_any_shape():
    module = Positions(TRANSFORMERS["dinov2-small"]._replace(blocks=0)).eval()
    tracing._trace(module, Resize(8, resize="rectangle")).save("positions.onnx")
    core = import_without_telemetry("openvino", "this test").Core()
    compiled = core.compile_model("positions.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    images = torch.zeros(1, 3, 5, 9)
    np.testing.assert_allclose(compiled(images.numpy())[0], module(images)[0].detach(), atol=1e-5)
