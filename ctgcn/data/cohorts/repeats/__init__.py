"""Finds scans and 2D images that repeat each other, also after cropping, resizing or windowing.

As a scan is read it gets a `signature` of `keypoints` and `spots`. The keypoints propose a few
`candidates` for each scan and align them, and the spots decide (`compare`). The `noise` then
tells which are copies on the same grid. `search` does this within a cohort, where it also looks for
`neighbours`, and `seen` between new scans and those that a saved model was trained on.
"""
