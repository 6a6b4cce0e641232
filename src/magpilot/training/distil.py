"""Distilling runs into one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from magpilot.core.errors import InputError
from magpilot.runs.run import Run
from magpilot.training.train import train


def distil(
    experts: Sequence[str | Path],
    *,
    out: str | Path = "runs/distilled",
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Train one small controller to copy these runs. Its own task is the first one's.

    The other options are those of `train`.
    """
    experts = [experts] if isinstance(experts, str | Path) else list(experts)
    if not experts:
        raise InputError("distil", "experts", "is empty. Give at least one run.")
    agent = {"agent": {"name": "distil", "experts": experts}}
    task = Run.open(experts[0]).folder / "task.toml"
    return train(task, out=out, overrides=agent | dict(overrides or {}), **options)
