title: Brain tumour in four MRI sequences (BraTS 2019)
recipe: vu
methods: [2d, multislice, transition, 3d]
source: BraTS 2019 (Menze et al., 2015; Bakas et al., 2017 and 2018), from CBICA at the University of Pennsylvania
terms: By registration, under the challenge's data usage agreement, which asks you to cite those papers.
layout: "`HGG/` and `LGG/`, then `<id>/<id>_{t1,t1ce,t2,flair,seg}.nii[.gz]`"
model:
  preprocessing: {modalities: [t1, t1ce, t2, flair], spacing: [1, 1, 1], n4: true}
  classes:
    labels: {1: necrotic and non-enhancing core, 2: oedema, 4: enhancing tumour}
    regions: {whole tumour: [1, 2, 4], tumour core: [1, 4], enhancing: [4]}
recipes:
  vu: {crop_to: [160, 192, 128], patch: [160, 192, 128], slice_batch_size: 64}
  tuned: {patch: [64, 64, 64]}
published: {2d: 0.768, transition: 0.765, multislice: 0.770, 3d: 0.769}
