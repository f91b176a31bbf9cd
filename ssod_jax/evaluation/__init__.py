"""From a predictor and labelled images to detections, and from those to scores."""
