"""Classes and splits, from folders or from label files."""
