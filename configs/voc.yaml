# The accurate bundled model: the cpu recipe on 28×28 patches, with a wider head.
version: 1
extends: cpu

cell_patches: 4
head_width: 192
