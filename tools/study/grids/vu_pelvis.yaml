# Vu et al., Table III: 28 models. They ran this, their largest set, once.
catalog: pelvis
methods: [2d, multislice, transition, 3d]
slices: [3, 5, 7, 9, 11, 13]
backbones: [unet, segnet]
recipe: vu
run_folds: [0]
