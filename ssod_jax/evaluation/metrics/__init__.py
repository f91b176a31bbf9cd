"""VOC, COCO, segmentation and recognition scores, on NumPy arrays."""
