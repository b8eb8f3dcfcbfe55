title: Head-and-neck organs at risk in CT (after U-HAND)
recipe: vu
methods: [2d, multislice, transition, 3d]
source: Private to Vu et al. This bundle is for your own scans.
terms: Those of your own data.
layout: >-
  NIfTI scans with label maps, or a DICOM series with an RTSTRUCT for each patient. Structures are found by the names
  and aliases in `configs/train.json`
model:
  preprocessing: {modalities: [CT], spacing: [1.3, 1.0, 5.8], windows: {0: {low: -1000, high: 2000, centre: 500, scale: 1500}}}
  classes:
    labels:
      1: left submandibular gland
      2: right submandibular gland
      3: left parotid
      4: right parotid
      5: larynx
      6: medulla oblongata
    aliases:
      1: [Glnd_Submand_L, Submandibular_L]
      2: [Glnd_Submand_R, Submandibular_R]
      3: [Parotid_L]
      4: [Parotid_R]
      6: [Medulla]
    flip_pairs: [[1, 2], [3, 4]]
recipes:
  vu: {epochs: 100, plateau_patience: 6, stop_patience: 14, slice_batch_size: 32, pad_to: [256, 256, 64]}
  tuned: {patch: [96, 96, 16]}
published: {2d: 0.656, transition: 0.646, multislice: 0.665, 3d: 0.635}
