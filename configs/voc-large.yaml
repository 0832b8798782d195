# voc on DINOv2-base.
version: 3
extends: voc

backbone: dinov2-base
epochs: 16
mosaic_off_epochs: 2
validate_every: 2
