# Zhang et al. They state the optimiser, the schedule and the 80/20 split; the sizes and the epochs are our choice.
epochs: 300
optimizer: adam
learning_rate: 0.001
schedule: plateau
plateau_factor: 0.5
plateau_patience: 20
patch: [128, 128, 64]
fusion_net_patch: [64, 64, 64]
batch_size: 2
slice_batch_size: 16
run_length: 4
