"""Take a picture through other pixel formats and back: convert_formats.py PICTURE"""

import sys

import numpy as np

import visoc

picture = visoc.read_image(sys.argv[1])
original = picture.to_array("rgb24").astype(int)
for name in ("bgra", "rgb565le", "yuv444p", "yuyv422", "nv12"):
    converted = visoc.convert(picture, name)
    error = np.abs(converted.to_array("rgb24") - original).mean()
    print(f"{name}: {len(converted.to_bytes())} bytes, mean error {error:.2f}")

# A buffer as a hardware encoder wants it: rows of a multiple of 128 bytes, and a multiple of 16 of them.
aligned = visoc.convert(picture, "nv21", out=visoc.Frame.empty("nv21", picture.size, align=(128, 16)))
print("nv21 strides:", aligned.strides)
