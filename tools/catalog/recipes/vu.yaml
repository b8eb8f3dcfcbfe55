# Vu et al. Their data sets each set their own epochs, patience, batch and shape.
epochs: 200
optimizer: adam
learning_rate: 0.0001
weight_decay: 0.00002 # The gradient of their penalty, 1e-5 times the kernels' sum of squares.
schedule: plateau
plateau_factor: 0.2
plateau_patience: 5
stop_patience: 12
validation: 0.2 # With five folds: 64% train, 16% validate, 20% test.
patch: [256, 256, 32]
batch_size: 1
slice_batch_size: 16
augmentation:
  flip: true
  rotation_degrees: 1
  shear: 0.05
  zoom: [0.9, 1.1]
  elastic_pixels: 2
  elastic_sigma: 10
