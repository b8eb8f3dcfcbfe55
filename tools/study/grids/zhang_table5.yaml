# Zhang et al., Table 5: parameters and training time. Add --catalog heart, spleen or prostate.
methods: [2d, 3d, vfn, att_shape, att_border, convlstm, fusion_encoder, fusion_output]
recipe: zhang
run_folds: [0] # One 80/20 split.
