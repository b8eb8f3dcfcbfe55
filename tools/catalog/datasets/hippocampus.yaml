title: Anterior and posterior hippocampus in cropped T1 MRI
recipe: tuned
methods:
  [2d, 3d, multislice, transition, multiview, vfn, convlstm, att_shape, att_border, fusion_encoder, fusion_output]
decathlon: Task04_Hippocampus
source: Medical Segmentation Decathlon (Simpson et al., arXiv:1902.09063), http://medicaldecathlon.com; Vanderbilt University Medical Center
terms: CC BY-SA 4.0.
layout: "`dataset.json`, `imagesTr/` and `labelsTr/`, as the archive unpacks"
model:
  view: coronal
  size_2d: {width: 16, levels: 4}
  size_3d: {width: 16, levels: 3, up: transposed}
  preprocessing: {modalities: [MRI], spacing: [1, 1, 1]}
  classes:
    labels: {1: Anterior, 2: Posterior}
recipes:
  tuned: {patch: [24, 32, 24], slice_patch: [32, 48, 32], slice_batch_size: 24}
