title: Left atrium in MRI
recipe: zhang
methods: [2d, 3d, multislice, multiview, vfn, convlstm, att_shape, att_border, fusion_encoder, fusion_output]
decathlon: Task02_Heart
source: Medical Segmentation Decathlon (Simpson et al., arXiv:1902.09063), http://medicaldecathlon.com; King's College London
terms: CC BY-SA 4.0.
layout: "`dataset.json`, `imagesTr/` and `labelsTr/`, as the archive unpacks"
model:
  size_2d: {width: 8, levels: 5, up: transposed}
  size_3d: {width: 16, levels: 4, up: transposed}
  view: sagittal
  preprocessing: {modalities: [MRI]}
  classes:
    labels: {1: left atrium}
published:
  2d: 0.8630
  3d: 0.9203
  multislice: 0.8781
  multiview: 0.8996
  vfn: 0.9140
  convlstm: 0.8858
  att_shape: 0.8821
  att_border: 0.8747
  fusion_encoder: 0.8743
  fusion_output: 0.8876
