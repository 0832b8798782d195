# The paper's grid, targets and loss, with a convolutional head on frozen DINOv2.
version: 2
extends: cpu

blocks: [12]
head: convolutional
loss: paper
optimizer: adamw
