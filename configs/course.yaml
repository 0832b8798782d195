# `voc-paper`, shrunk so that an experiment takes minutes of a CPU. See docs/paper.md.
version: 3
extends: voc-paper

train_split: trainval
limit: 1000
image_size: 224
stride: 32            # S = 7. 56 and 16 give S = 4 and 14, on the same input
cell_patches: null
blocks: [12]
head_width: 128
epochs: 12
validate_every: 3
