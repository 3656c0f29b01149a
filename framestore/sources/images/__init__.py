"""A folder of images as a video."""
