"""Importing this package lets LeRobot read a store that was built from one of its data sets."""

from lerobot.datasets.storage import register_dataset_reader

register_dataset_reader("framestore", "framestore.lerobot.reader")
