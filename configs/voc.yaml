# The recipe of the bundled voc: cpu on 28×28 patches, with a wider head.
version: 2
extends: cpu

cell_patches: 4
head_width: 192
