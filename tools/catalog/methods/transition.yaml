title: Transition block
papers: [vu]
summary: >-
  Unpadded 3D convolutions reduce a stack of slices to one, ahead of a 2D network.
