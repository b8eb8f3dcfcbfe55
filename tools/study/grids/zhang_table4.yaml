# Zhang et al., Table 4: fusions of 2D and 3D features. Add --catalog heart, spleen or prostate.
methods: [2d, fusion_encoder, fusion_output, 3d]
fusions: [add, se]
recipe: zhang
run_folds: [0] # One 80/20 split.
