# For a CPU: DINOv2 runs once an image, on 14×14 patches, and then a head trains alone.
version: 1

backbone: dinov2-small
blocks: [6, 9, 12]
cell_patches: 2
cache_features: true
head: attention
head_width: 128

loss: distances
assignment: aligned
optimizer: muon
epochs: auto
lr: 0.002
mosaic: 0.5
mosaic_off_epochs: 1
