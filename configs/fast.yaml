# The frozen recipe, cut short. For the network Fast YOLO, use `--config paper --set backbone=fast`.
version: 1
extends: frozen

epochs: 8
batch_size: 32
