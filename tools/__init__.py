"""Makes, compares, measures and ships bundles. Nothing here is needed to run one."""
