"""`interslice study`: a grid of ordinary bundles on the same folds, and the comparison of them."""
