"""`interslice benchmark`: our pipelines beside stock MONAI's, in the same run."""
