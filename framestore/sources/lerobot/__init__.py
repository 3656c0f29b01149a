"""A LeRobot data set as a source, and the meta/ that makes its store one too."""
