from utils.detections import Detections as Found  # noqa: F401  # TEMPORARY
