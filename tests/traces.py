"""A pytest plugin. Tracing takes seconds, so all tests and workers share each network's trace."""

import hashlib
import os

import pytest
from filelock import FileLock


@pytest.fixture(autouse=True, scope="session")
def traced_once(tmp_path_factory):
    from safetensors.torch import save  # only after conftest.py has set the environment

    from engine.export import checked

    folder, save_onnx = tmp_path_factory.getbasetemp(), checked.save_onnx
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent

    def from_the_first_trace(model, resize, metadata, path):
        import onnx

        weights = save({name: value.contiguous() for name, value in model.state_dict().items()})
        shape = "any" if resize.varies else resize.size
        first = folder / f"{hashlib.sha256(weights).hexdigest()[:16]}-{shape}.onnx"
        with FileLock(f"{first}.lock"):
            if not first.exists():
                save_onnx(model, resize, metadata, first)
        graph = onnx.load(first)
        for entry in graph.metadata_props:
            entry.value = metadata.get(entry.key, entry.value)
        onnx.save(graph, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checked, "save_onnx", from_the_first_trace)
        yield
