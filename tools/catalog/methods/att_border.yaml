title: Border attention
papers: [zhang]
summary: >-
  Differences between slices gate the features. The equations are ours, after Ψ-Net.
