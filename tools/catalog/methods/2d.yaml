title: 2D
papers: [vu, zhang]
summary: >-
  A 2D network segments each slice alone.
