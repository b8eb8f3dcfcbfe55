title: Kidney and kidney tumour in CT (KiTS 2019)
recipe: vu
methods: [2d, multislice, transition, 3d]
source: KiTS19 (Heller et al., arXiv:1904.00445), https://github.com/neheller/kits19
terms: CC BY-NC-SA 4.0.
layout: "`case_00000/imaging.nii.gz` and `case_00000/segmentation.nii.gz`"
model:
  preprocessing: {modalities: [CT], spacing: [2.3, 2.3, 2.3], windows: {0: {low: -1000, high: 2000, centre: 500, scale: 1500}}}
  classes:
    labels: {1: kidney, 2: tumour}
recipes:
  vu: {pad_to: [256, 256, 128], augmentation: {flip: false}} # The liver makes the abdomen asymmetric.
  tuned: {augmentation: {flip: false}}
published: {2d: 0.766, transition: 0.775, multislice: 0.789, 3d: 0.763}
