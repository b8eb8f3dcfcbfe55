title: Bidirectional ConvLSTM
papers: [zhang]
summary: >-
  A convolutional LSTM, after Chen et al., reads 2D features from both neighbours.
