# voc-fast on 28×28 patches, with a wider head.
version: 3
extends: voc-fast

cell_patches: 4
head_width: 192
