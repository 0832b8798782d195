"""Running an exported `.onnx` file as if it were the network."""

import json
from pathlib import Path

import torch
from torch import Tensor

from models.io.weights import check_version
from utils.messages import InputError, first_line, import_extra


class OnnxNetwork:
    def __init__(self, path: Path, device: torch.device) -> None:
        runtime = import_extra("onnxruntime", "running an .onnx file")
        has_cuda = "CUDAExecutionProvider" in runtime.get_available_providers()
        providers = ["CUDAExecutionProvider"] if has_cuda and device.type == "cuda" else []
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its idle threads would spin, and slow the torch code that runs in between.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = runtime.InferenceSession(
                path, options, [*providers, "CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(
                f"{path}: is cut short, or is no ONNX model: {first_line(error)}"
            ) from error
        metadata = self.session.get_modelmeta().custom_metadata_map
        check_version(metadata, path)
        self.classes: list[str] = json.loads(metadata["classes"])
        self.num_boxes = int(metadata["num_boxes"])
        self.fit = (
            int(metadata["image_size"]),
            int(metadata["stride"]),
            metadata["resize"],
            json.loads(metadata["enlarge"]),
        )

    def __call__(self, images: Tensor) -> Tensor:
        (grid,) = self.session.run(["grid"], {"images": images.cpu().contiguous().numpy()})
        return torch.from_numpy(grid)
