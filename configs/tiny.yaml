# For video: a small convolutional network, trained whole. It keeps a photo's shape.
version: 1

backbone: mobilenetv4_conv_small.e2400_r224_in1k
# The first layers need no training, and a CPU is slow at the gradient of depthwise kernels.
freeze: [conv_stem, bn1, blocks.0, "*.dw_*.conv"]
head: fpn
head_width: 96
image_size: 448
stride: 16
resize: rectangle

loss: distances
assignment: aligned10
optimizer: muon
batch_size: 16
lr: 0.003
backbone_lr: 0.15

scale: 0.4
shift: 0.1
mosaic: 0.5
mosaic_off_epochs: 1
