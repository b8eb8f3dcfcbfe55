title: Multi-slice input
papers: [vu, zhang]
summary: >-
  A 2D network takes each slice with its neighbours as channels.
