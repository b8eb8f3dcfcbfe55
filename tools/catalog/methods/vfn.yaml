title: Volumetric Fusion Net
papers: [zhang]
summary: >-
  A shallow 3D network, after Xia et al., fuses the three views' predictions.
