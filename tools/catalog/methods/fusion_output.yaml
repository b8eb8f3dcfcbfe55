title: 2D/3D fusion at the output
papers: [zhang]
summary: >-
  A 2D prediction guides a 3D network, and their features are fused, after H-DenseUNet.
