"""From files on disk to batches: readers, checks, augmentation and the pipeline."""
