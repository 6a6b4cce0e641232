"""What stands between a tokamak's signals and a neural network."""

import numpy as np

from magpilot.control.estimation import Estimator, Prior, typical_sizes
from magpilot.control.neural import NeuralController
from magpilot.control.repair import Repair
from magpilot.control.signals import Layout, Reference
from magpilot.machine.description import Machine
from magpilot.machine.grade import TRAINING
from magpilot.machine.operators import build_operators
from magpilot.plasma.requests import Request
from magpilot.tasks.tokamak.settings import TokamakSettings


def estimator_for(machine: Machine, requests: Request, current: float) -> Estimator:
    outline = np.mean(requests.target.boundary, axis=0)
    return Estimator.near(machine, build_operators(machine, TRAINING), outline, current)


def repair_for(
    settings: TokamakSettings, machine: Machine, requests: Request, current: float
) -> Repair | None:
    """Only if the task has dead probes."""
    layout, varied = Layout.of(machine), settings.variations
    if not (varied.dead_probes[1] and layout.probe_count):
        return None
    outline, field = np.mean(requests.target.boundary, axis=0), typical_sizes(machine, current)[0]
    prior = Prior.near(machine, build_operators(machine, TRAINING), outline, current)
    spread = np.hypot(settings.sensors.noise.probes, varied.sensor_offset[1] * field)
    return Repair.of(layout, prior, 5 * spread + 1e-3 * field)


def blank_controller(
    settings: TokamakSettings,
    machine: Machine,
    requests: Request,
    current: float,
    schedule: Reference,
    integral: str,
) -> NeuralController:
    """It has no network yet. Every scale comes from the machine and the typical plasma current."""
    step, layout = settings.time_step, Layout.of(machine)
    field, flux = typical_sizes(machine, current)
    estimator = estimator_for(machine, requests, current)
    typical = layout.spread(
        probes=0.05 * field,
        loops=0.03 * flux,
        coil_currents=0.1 * np.ptp(machine.current_limits, axis=0),
        probe_rates=0.004 * field / step,
        loop_voltage=0.002 * flux / step,
    )
    delay = max(int(np.ceil(machine.delays.max() / step - 1e-9)), 1)
    return NeuralController.build(
        schedule=schedule,
        voltage_limits=settings.limits.voltages(machine),
        measurement_gains=1 / typical,
        common_mode=layout.spread(loops=max(layout.loop_count, 1) ** -0.5),
        current_weights=estimator.plasma_current / (0.005 * current),
        empty_pending=np.zeros((delay, len(machine.supply_names))),
        integral=integral,
        repair=repair_for(settings, machine, requests, current),
        parameters={},
    )
