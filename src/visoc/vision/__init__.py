"""Classic vision on frames in their own format: filters, warps, measures, motion, lens correction and stereo.

All but motion needs OpenCV, from the `vision` extra. It is imported by the first call that uses it.
"""

from visoc.vision.filters import (
    bilateral_blur,
    box_blur,
    canny,
    dilate,
    erode,
    filter2d,
    gaussian_blur,
    gradients,
    laplacian,
    median_blur,
    morphology,
    sobel,
)
from visoc.vision.lens import Lens
from visoc.vision.levels import add, bitwise, blend, difference, equalize, lookup, subtract, threshold, threshold_bands
from visoc.vision.measures import (
    Components,
    Flow,
    Match,
    block_differences,
    connected_components,
    corners,
    histogram,
    integral,
    match_template,
    optical_flow,
)
from visoc.vision.motion import Motion, MotionDetector
from visoc.vision.planes import luma
from visoc.vision.stereo import StereoRig, colorize, depth, disparity
from visoc.vision.warps import pyramid, pyramid_down, pyramid_up, remap, warp_affine, warp_perspective

__all__ = [
    "Components", "Flow", "Lens", "Match", "Motion", "MotionDetector", "StereoRig", "add",
    "bilateral_blur", "bitwise", "blend", "block_differences", "box_blur", "canny", "colorize", "connected_components",
    "corners", "depth", "difference", "dilate", "disparity", "equalize", "erode", "filter2d", "gaussian_blur",
    "gradients", "histogram", "integral", "laplacian", "lookup", "luma", "match_template", "median_blur", "morphology",
    "optical_flow", "pyramid", "pyramid_down", "pyramid_up", "remap", "sobel", "subtract", "threshold",
    "threshold_bands", "warp_affine", "warp_perspective",
]  # fmt: skip
