title: Shape attention
papers: [zhang]
summary: >-
  Each neighbour's features gate the slice's own. The equations are ours, after SAU-Net.
