title: Spleen in CT
recipe: zhang
methods: [2d, 3d, multislice, multiview, vfn, convlstm, att_shape, att_border, fusion_encoder, fusion_output]
decathlon: Task09_Spleen
source: Medical Segmentation Decathlon (Simpson et al., arXiv:1902.09063), http://medicaldecathlon.com; Memorial Sloan Kettering Cancer Center
terms: CC BY-SA 4.0.
layout: "`dataset.json`, `imagesTr/` and `labelsTr/`, as the archive unpacks"
model:
  size_2d: {width: 8, levels: 5, up: transposed}
  size_3d: {width: 16, levels: 4, up: transposed}
  preprocessing: {modalities: [CT], windows: {0: {low: -1000, high: 2000, centre: 500, scale: 1500}}}
  classes:
    labels: {1: spleen}
recipes:
  tuned: {patch: [128, 128, 16], slice_patch: [256, 256, 96], slice_batch_size: 4}
published:
  2d: 0.9114
  3d: 0.9452
  multislice: 0.9121
  multiview: 0.9208
  vfn: 0.9410
  convlstm: 0.9167
  att_shape: 0.9233
  att_border: 0.9155
  fusion_encoder: 0.9221
  fusion_output: 0.9197
