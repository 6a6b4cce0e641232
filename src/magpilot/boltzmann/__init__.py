"""Free energies of H = -sum b_j Z_j - sum w_jk Z_j Z_k - Gamma sum X_j. See docs/boltzmann.md."""

from magpilot.boltzmann.graphs import Graph
from magpilot.boltzmann.qubo import ising_to_qubo, qubo_to_ising
from magpilot.boltzmann.samplers import Sampler

__all__ = ["Graph", "Sampler", "ising_to_qubo", "qubo_to_ising"]
