"""From a preprocessed scan to a mask on its source grid, and the engines that do it for many cases."""
