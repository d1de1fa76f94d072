"""Finds scans and 2D images that repeat each other, also after cropping, resizing or windowing.

As a scan is read it gets a `signature` of `keypoints` and `spots`. The keypoints propose a few
`candidates` for each scan and align them, and the spots decide (`compare`). `search` does this
within a cohort, and `seen` between new scans and those that a saved model was trained on.
"""
