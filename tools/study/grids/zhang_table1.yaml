# Zhang et al., Table 1: the three planes and their fusions. Add --catalog heart, spleen or prostate.
methods: [2d, multiview, vfn, 3d]
views: [axial, sagittal, coronal]
fusions: [majority, weighted]
recipe: zhang
run_folds: [0] # One 80/20 split.
