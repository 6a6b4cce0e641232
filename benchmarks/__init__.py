"""Long measurements. Run each from the repository's root: python -m benchmarks.NAME"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # They share the tests' helpers.
