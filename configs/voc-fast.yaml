# For a CPU: DINOv2 runs once an image, on 14×14 patches, and a head trains alone.
version: 3

weights: null
backbone: dinov2-small
cell_patches: 2
cache_features: true
head: attention
head_width: 128
resize: stretch
stride: 64

flip: 0.5
scale: 0.35
aspect: 0.15
shift: 0.15
saturation: 0.4
exposure: 0.4
mosaic: 0.5
mosaic_off_epochs: 1
