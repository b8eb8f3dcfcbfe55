# Vu et al., Tables III and XIII: Dice with cross-entropy against Dice alone. Add --catalog for a paper's data set.
methods: [2d, multislice, transition, 3d]
slices: [3, 5, 7, 9, 11, 13]
backbones: [unet, segnet]
recipe: vu
losses: [dice_ce, dice]
