"""Print the dependencies, with those of torch, Dask and URLs, each pinned to its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
needed = project["dependencies"] + extras["torch"] + extras["dask"] + extras["remote"]
print(*(requirement.replace(">=", "==") for requirement in needed))
