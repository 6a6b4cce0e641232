"""The names under which Gymnasium knows our tasks. Nothing heavy is imported until one is made."""

import functools

import gymnasium as gym

from magpilot.tasks.built_in import list_tasks


@functools.cache
def register() -> None:
    tasks = {name.title().replace("-", ""): {"task": name} for name in list_tasks()}
    tasks["Task"] = {}
    for name, arguments in tasks.items():
        gym.register(
            f"magpilot/{name}-v0",
            entry_point="magpilot.tasks.gym.export:TaskEnv",
            vector_entry_point="magpilot.tasks.gym.export:TaskVectorEnv",
            kwargs=arguments,
        )
