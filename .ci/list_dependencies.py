"""Print the package's required dependencies, as arguments for pip."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    pyproject = Path(__file__).parents[1] / "pyproject.toml"
    print(*tomllib.loads(pyproject.read_text())["project"]["dependencies"])
