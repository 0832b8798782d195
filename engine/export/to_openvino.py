"""From an ONNX file to OpenVINO's own format, optionally with NNCF's 8-bit integers."""

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from engine.backends.base import Metadata
from engine.backends.openvino import SECTION, import_without_telemetry
from engine.backends.tracing import EXACT


def save_openvino(
    source: Path, out: Path, metadata: Metadata, samples: Sequence[np.ndarray] = ()
) -> None:
    """With `samples`, which show the range of the backbone's values, that is made int8."""
    openvino = import_without_telemetry("openvino", "exporting to OpenVINO")
    model = openvino.Core().read_model(source)
    if samples:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it
        nncf = import_without_telemetry("nncf", "--int8 for OpenVINO")
        nncf.set_log_level(logging.ERROR)
        has_attention = any(node.get_type_name() == "Softmax" for node in model.get_ops())
        with redirect_stdout(sys.stderr):  # its progress bars
            model = nncf.quantize(
                model,
                nncf.Dataset(samples),
                subset_size=len(samples),
                model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
                ignored_scope=nncf.IgnoredScope(patterns=[f"{EXACT}.*"], validate=False),
            )
    for key, text in metadata.to_text().items():
        model.set_rt_info(text, [SECTION, key])
    openvino.save_model(model, out, compress_to_fp16=False)
