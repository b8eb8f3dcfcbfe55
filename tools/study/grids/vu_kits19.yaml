# Vu et al., Table III: 28 models, on five folds.
catalog: kits19
methods: [2d, multislice, transition, 3d]
slices: [3, 5, 7, 9, 11, 13]
backbones: [unet, segnet]
recipe: vu
