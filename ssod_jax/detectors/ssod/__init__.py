"""SSOD: a ResNet, an hourglass with attention, detection heads, and segmentation as a helper task."""
