# Section 2.2 of the paper, without its ImageNet pretraining. See docs/paper.md.
version: 3

weights: null
backbone: paper
resize: stretch
image_size: 448
stride: 64
num_boxes: 2

loss: paper
loss_scale: 0.5       # darknet steps along half of equation 3's gradient
epochs: 135
batch_size: 64
optimizer: sgd
lr: 0.01
backbone_lr: 1.0
momentum: 0.9
weight_decay: 0.0005
schedule: paper
ema: 0

flip: 0.5
scale: 0.2
aspect: 0.0
shift: 0.2
saturation: 0.405     # ln 1.5
exposure: 0.405
