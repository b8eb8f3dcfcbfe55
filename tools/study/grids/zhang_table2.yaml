# Zhang et al., Table 2: the number of input slices. Add --catalog heart, spleen or prostate.
methods: [2d, multislice, 3d]
slices: [3, 5, 7]
recipe: zhang
run_folds: [0] # One 80/20 split.
