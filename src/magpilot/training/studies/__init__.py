"""The built-in studies: each is a file in this folder, whose first line says what it is."""

from pathlib import Path

FOLDER = Path(__file__).parent
