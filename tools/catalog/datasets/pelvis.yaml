title: Prostate, bladder and rectum in CT (after U-PRO)
recipe: vu
methods: [2d, multislice, transition, 3d]
source: Private to Vu et al. This bundle is for your own scans.
terms: Those of your own data.
layout: >-
  NIfTI scans with label maps, or a DICOM series with an RTSTRUCT for each patient. Structures are found by the names
  and aliases in `configs/train.json`
model:
  preprocessing: {modalities: [CT], spacing: [2.7, 2.7, 3.9], windows: {0: {low: -1000, high: 2000, centre: 500, scale: 1500}}}
  classes:
    labels: {1: prostate, 2: bladder, 3: rectum}
recipes:
  vu: {epochs: 100, stop_patience: 11, pad_to: [256, 256, 128]}
published: {2d: 0.807, transition: 0.811, multislice: 0.809, 3d: 0.841}
