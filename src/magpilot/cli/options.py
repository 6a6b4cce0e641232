"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TaskName = Annotated[
    str,
    typer.Argument(metavar="TASK", help="A built-in task, a TOML, twiss or CSV file, or gym:ID."),
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that train wrote.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replace a key of the task. Repeatable."),
]
Episodes = Annotated[
    int | None, typer.Option(help="How many unseen ones to run. Default: 20, or 500 for steering.")
]
EpisodeSeed = Annotated[int, typer.Option(help="Chooses the episodes.")]
AgentName = Annotated[
    str | None, typer.Option(help="`list` names them. Default: the one that suits the task.")
]
Minutes = Annotated[
    float | None, typer.Option(help="Of training, in all. Default: 2; 5 for mpo; 10 for any shape.")
]
Steps = Annotated[int | None, typer.Option(help="Of the task, in all; 0 for none.")]
TrainingSeed = Annotated[int | None, typer.Option(help="Default: 0.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint.")]
OtherTask = Annotated[str | None, typer.Option(help="Another task for the same machine.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace those files.")]
Cocos = Annotated[
    int | None, typer.Option(help="To write in. Default: 1 for G-EQDSK, and 17 for IMAS.")
]
Actors = Annotated[int | None, typer.Option(help="Use this many processes, on Ray.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, in SI units.")]
