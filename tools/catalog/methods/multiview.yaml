title: Multi-view vote
papers: [zhang]
summary: >-
  Axial, coronal and sagittal 2D networks vote, by weight or by majority.
