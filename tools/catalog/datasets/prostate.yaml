title: Prostate zones in T2 and ADC MRI
recipe: zhang
methods: [2d, 3d, multislice, multiview, vfn, convlstm, att_shape, att_border, fusion_encoder, fusion_output]
decathlon: Task05_Prostate
source: Medical Segmentation Decathlon (Simpson et al., arXiv:1902.09063), http://medicaldecathlon.com; Radboud University
terms: CC BY-SA 4.0.
layout: "`dataset.json`, `imagesTr/` and `labelsTr/`, as the archive unpacks"
model:
  size_2d: {width: 8, levels: 5, up: transposed}
  size_3d: {width: 16, levels: 4, up: transposed}
  preprocessing: {modalities: [T2, ADC]}
  classes:
    labels: {1: PZ, 2: TZ}
recipes:
  tuned: {patch: [128, 128, 16]}
published:
  2d: 0.7222
  3d: 0.7677
  multislice: 0.7460
  multiview: 0.7490
  vfn: 0.7731
  convlstm: 0.7801
  att_shape: 0.7804
  att_border: 0.7885
  fusion_encoder: 0.7562
  fusion_output: 0.7625
