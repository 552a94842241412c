"""Cut out what a detector finds, and classify each piece: resize_regions.py DETECTOR CLASSIFIER PICTURE"""

import sys

import visoc

detector, classifier = (visoc.load(path) for path in sys.argv[1:3])
frame = visoc.convert(visoc.read_image(sys.argv[3]), "nv12")  # as a camera gives it
found = detector.predict(frame)[:8]

# Each region is cropped, scaled and quantised straight from the frame into the classifier.
for number, best in enumerate(classifier.predict(frame, rois=found.boxes)):
    patch, placement = visoc.roi_resize(frame, found.boxes[number], (200, 200), pad=(114, 114, 114))
    visoc.write_image(f"region{number}.jpg", patch)
    print(
        f"region{number}.jpg: {found.labels[number]}, then {best.labels[0]}; {placement.scaled} at {placement.offset}"
    )
