# What the plain command trains, and the list of every key. Another recipe holds only the keys it
# changes, from this one or from the one that it names with `extends:`.
# For head=fpn, the data decides the keys marked (*), unless a recipe or you set them.
version: 3

# ---- The ten keys that people change
data: []                         # folders, label files or VOC years; several are joined
background: []                   # folders of photos that show none of the classes, with no label files
weights: voc-tiny                # the start, which owns the network; null trains the network described below
epochs: auto                     # (*) for other heads, auto aims for 600 steps
batch_size: auto                 # images a step, over all processes
lr: 0.002                        # the peak learning rate
image_size: 448                  # (*) the input's long side, up to 4096
keep_classes: []                 # only these classes, e.g. [cat, dog]; [] keeps all
device: null                     # cuda, cuda:1, mps or cpu; null takes the best present
seed: 0

# ---- Reading labels
classes: null                    # a class JSON; null takes the dataset's own classes
format: auto                     # auto, or a format of docs/datasets.md, such as voc, yolo or coco
class_map: {}                    # renames or merges classes, e.g. {puppy: dog, hound: dog}
single_class: false              # true merges all classes into one, "object"
unlabelled_as_background: false  # true uses images that have no label file (a few in YOLO txt are)
completely_labelled: false       # true: in joined sets, a class that a set does not list is absent from its photos

# ---- Splits
download: false                  # true fetches a missing VOC2007 or VOC2012 into datasets/
train_split: train
val_data: []                     # validate on these datasets instead
val_split: val
hold_out: true                   # with no validation images: hold out 10%, or keep the last epoch
min_val_images: 20               # fewer validation images don't choose the epoch, and give no score
limit: null                      # use at most this many training and validation images
metric: voc07                    # validation mAP: voc07 or voc12

# ---- The network. Weights bring their own, and a value that does not fit them is an error
backbone: mobilenetv4_conv_small.e2400_r224_in1k
                                 # or any timm model; dinov2-small or -base; paper; fast; file.py:name
pretrained: true                 # the backbone's own weights: true, false, or a file of them
stride: 16                       # (*) pixels a cell. The grid's side, S, is image_size / stride
num_boxes: 2                     # B, the boxes a cell; up to 32
head: fpn                        # fpn (a feature pyramid) or attention, with loss=distances; convolutional
head_width: 96                   # channels in the head; up to 2048
blocks: [6, 9, 12]               # DINOv2: the blocks whose outputs the head sees; [] is [12]
cell_patches: null               # a DINOv2 backbone: patches along a cell's side, 1, 2 or 4; null is stride / 16
width: 1.0                       # paper and fast: scales every layer's width; up to 4
batch_norm: null                 # paper and fast: null is as published (paper without, fast with)
context: null                    # as in voc-fine: a frozen DINOv2 whose features the FPN gets too,
context_stride: 16               # and the pixels of the input for each of its patches
cfg: null                        # the .cfg of darknet weights, if it is not beside them

# ---- The input
resize: rectangle                # stretch, letterbox, rectangle (letterbox with least padding) or shortest
tile: null                       # (*) also cut photos into overlapping tiles of this many pixels
crop: null                       # (*) learn from random squares of this many pixels of the input

# ---- Optimisation
loss: distances                  # paper (equation 3), giou (GIoU and cross-entropy), distances
                                 # (the same, on distances to a box's sides), or file.py:name
lambda_coord: 5.0                # loss=paper: the weight of the boxes' errors
lambda_noobj: 0.5                # loss=paper: the weight of the confidences that should be 0
assignment: auto                 # the cells that learn an object: centre (the paper's), or task-aligned: aligned
                                 # (up to 4), aligned10, soft (10, with soft targets), or single (soft, for a cell's
                                 # first box alone). auto is centre, but with loss=distances it is single for head=fpn
                                 # and aligned for the others
linear_probe: true               # head=fpn: if most classes are new to the weights, fit their outputs before training
teacher: null                    # head=fpn: distil this model's features, dinov2-small or -base, into the backbone
loss_scale: 1.0                  # multiplies the loss before its gradient is taken
accumulate: 1                    # work through each batch in this many parts, to save memory
optimizer: muon                  # adamw, sgd, or muon (Muon for the head's hidden layers, AdamW for the rest)
backbone_lr: 0.3                 # (*) multiplies the backbone's learning rate
muon_lr: 3.0                     # multiplies the learning rate of the layers that Muon trains
momentum: 0.9                    # SGD's momentum, AdamW's first beta
weight_decay: 0.05               # not applied to biases and norms
schedule: cosine                 # cosine, or paper: ÷10 after 75/135 and 105/135 of the run
warmup_steps: auto               # of learning-rate warm-up; auto is 100, or a third of a shorter run
clip_gradient: 10.0              # the largest gradient norm; 0 turns clipping off
ema: 0.999                       # decay of the EMA of the weights, which is scored and saved; 0 is off
freeze_backbone: false
freeze: auto                     # patterns of the backbone's layers to freeze, e.g. [conv1, "layer1.*"];
                                 # auto is MobileNetV4's first and depthwise layers, and none of another's
freeze_batch_norm: false         # (*) true keeps batch norm's statistics as they are
validate_every: 1                # (*) epochs; the first and the last are always validated
patience: 0                      # early stopping after this many epochs without a better mAP; 0 never does
calibrate: true                  # at the end, make a score the chance of being right, on the validation images

# ---- Augmentation. A "gain" g multiplies by e^u, with u uniform in −g..g
flip: 0.0                        # (*) probability of a left-right flip
flip_classes: true               # (*) false: a flipped photo teaches boxes but not classes, as a left arrow turns right
scale: 0.25                      # (*) gain on size
aspect: 0.1                      # gain on width ÷ height
shift: 0.1                       # largest shift, as a fraction of the image
saturation: 0.3                  # gain on HSV's S
exposure: 0.3                    # gain on HSV's V
min_visible: 0.25                # a box that a tile, a crop or a warp cuts is ignored if less of its area is left,
min_size: 2.0                    # or if the cut leaves a side of fewer pixels than this,
max_aspect: 100.0                # or leaves one side more than this many times the other

# ---- The machine
precision: auto                  # auto, float32, bfloat16 or float16
compile: auto                    # torch.compile: true, false, or auto (long runs of one shape on CUDA)
workers: auto                    # threads that fill the cache, or that decode without one
tensorboard: false               # true also writes TensorBoard logs into the run folder

# ---- Further techniques of the later YOLOs, to try on your own data
mosaic: 0.0                      # (*) probability that an image is made of four
mosaic_off_epochs: 3             # the last epochs have no mosaic (at most half of all epochs)
mixup: 0.0                       # probability that an image is blended with another
flip_vertical: 0.0               # probability
rotate: 0.0                      # largest angle, in degrees
shear: 0.0                       # largest angle, in degrees
perspective: 0.0                 # largest change of scale from one edge to the other, up to 0.3
hue: 0.0                         # largest shift, as a fraction of the colour wheel
brightness: 0.0                  # gain
contrast: 0.0                    # gain
cutout: 0.0                      # probability that a grey rectangle hides a part
copy_paste: 0.0                  # probability that each object of a batch mate is pasted in
box_transform: null              # your own per-image transform, as file.py:name or module:name
quad: false                      # true makes each four images one of twice the side, tiled or enlarged
stitcher: none                   # none; canvas (four images to one); batch (4× as many at half size)
stitcher_threshold: 0.1          # stitch when small objects gave less than this share of the box loss
image_weights: false             # true draws images with rare or low-AP classes more often
multi_scale: 0.0                 # each batch's size varies by up to this fraction
enlarge: true                    # false: letterbox and rectangle never enlarge a small image
short_sides: []                  # resize=shortest: each batch draws one; predicting uses the largest
cache: auto                      # where resized images are kept: auto, device, ram, disk or none
cache_features: false            # true freezes the backbone, runs it once an image, and augments its output
