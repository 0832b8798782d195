"""From weights to a file that ONNX Runtime, OpenCV or OpenVINO runs."""
