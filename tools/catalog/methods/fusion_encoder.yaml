title: 2D/3D fusion in the encoder
papers: [zhang]
summary: >-
  A 3D path over three slices joins the 2D encoder, after D-UNet.
