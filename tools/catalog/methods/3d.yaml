title: 3D
papers: [vu, zhang]
summary: >-
  A 3D network segments overlapping patches.
