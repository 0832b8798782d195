# The paper's input, grid, targets and loss, with a convolutional head on frozen DINOv2.
version: 2
extends: cpu

cell_patches: null
head: convolutional
head_width: 224
loss: paper
optimizer: adamw
epochs: 14
