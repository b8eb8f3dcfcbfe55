# Zhang et al., Table 3: ways to use neighbouring slices. Add --catalog heart, spleen or prostate.
methods: [2d, multislice, convlstm, att_shape, att_border, 3d]
recipe: zhang
run_folds: [0] # One 80/20 split.
