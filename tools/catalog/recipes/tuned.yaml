# Made for short runs: many small steps, most of them near a structure, on a schedule that ends with the budget.
epochs: 100
epoch_steps: [20, 250]
optimizer: muon
learning_rate: 0.004
weight_decay: 0.3
schedule: linear
warmup: 0.03
remove_strays: true
patch: [64, 64, 32]
batch_size: 2
slice_patch: [128, 128, 128]
slice_batch_size: 8
run_length: 4
segnet_scale: 1.5
foreground: 0.6
tissue: 0.8
augmentation:
  flip: true
  spatial_chance: 0.9
  rotation_degrees: 20
  zoom: [0.8, 1.25]
  elastic_pixels: 1.5
  elastic_sigma: 6
  in_plane: false
  contrast: 0.3
  brightness: 0.15
  noise: 0.1
  ramp_passes: 20
  fade: 0.5
