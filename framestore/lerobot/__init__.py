"""Importing this package lets LeRobot read a store that was built from one of its data sets."""

from typing import Any

import datasets
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.storage import register_dataset_reader

register_dataset_reader("framestore", "framestore.lerobot.reader")
_LEROBOTS_OWN = LeRobotDataset.hf_dataset


def _hf_dataset(dataset: Any) -> Any:
    """LeRobot has no hook for this, and without it ignores --max_eval_samples in silence."""
    if dataset.meta.storage_format != "framestore":
        return _LEROBOTS_OWN.fget(dataset)
    return datasets.Dataset.from_dict(dataset.reader.numeric_columns()).with_format("torch")


LeRobotDataset.hf_dataset = property(_hf_dataset)
