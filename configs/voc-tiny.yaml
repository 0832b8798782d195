# The small network, from its backbone's ImageNet weights. docs/model-card.md has its later stages.
version: 3

weights: null
image_size: 448
stride: 16
tile: null

assignment: aligned10
epochs: 30
validate_every: 1
batch_size: 16
lr: 0.003
backbone_lr: 0.15

crop: null
flip: 0.5
scale: 0.4
aspect: 0.15
saturation: 0.4
exposure: 0.4
mosaic: 0.5
mosaic_off_epochs: 1
