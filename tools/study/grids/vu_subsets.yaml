# Vu et al., Figure 12: five disjoint training sets of 200 patients. Beside a test fold, that takes 1,250 patients.
# For a smaller data set, lower --train_patients.
catalog: pelvis
methods: [2d, multislice, transition, 3d]
slices: [3, 5, 7, 9, 11, 13]
backbones: [unet, segnet]
recipe: vu
train_patients: [200]
subsets: 5
run_folds: [0]
