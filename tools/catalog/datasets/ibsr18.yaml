title: Brain tissues in T1 MRI (IBSR 18)
recipe: vu
methods: [2d, multislice, transition, 3d]
source: The Internet Brain Segmentation Repository, from Massachusetts General Hospital, https://www.nitrc.org/projects/ibsr
terms: By registration, under the repository's own terms.
layout: >-
  `IBSR_01/IBSR_01.nii.gz` with `IBSR_01_seg.nii.gz`, inside `Training_Set/` and the like or not; or the original
  release's `IBSR_01_ana_strip` with `IBSR_01_segTRI_ana`
model:
  preprocessing: {modalities: [T1], n4: true}
  classes:
    labels: {1: CSF, 2: grey matter, 3: white matter}
recipes:
  vu: {plateau_patience: 10, stop_patience: 25, slice_batch_size: 64}
published: {2d: 0.898, transition: 0.907, multislice: 0.904, 3d: 0.924}
