# Made for short runs: many small steps, most of them near a structure, on a schedule that ends with the budget.
epochs: 100
epoch_steps: [20, 250]
optimizer: adamw
learning_rate: 0.004
weight_decay: 0.05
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
  spatial_chance: 0.6
  rotation_degrees: 15
  zoom: [0.85, 1.18]
  in_plane: false
  contrast: 0.2
  brightness: 0.15
  noise: 0.1
  ramp_passes: 20
