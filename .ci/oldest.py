"""Print the dependencies, with torch and Dask, each pinned to its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
print(*(r.replace(">=", "==") for r in project["dependencies"] + extras["torch"] + extras["dask"]))
