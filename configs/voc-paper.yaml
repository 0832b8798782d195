# The paper's grid, targets and loss, with a convolutional head on frozen DINOv2.
version: 3
extends: voc

head: convolutional
head_width: 224
loss: paper
optimizer: adamw
epochs: 20
mosaic_off_epochs: 3
validate_every: 4
