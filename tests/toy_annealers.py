"""D-Wave's offline mock, as a user's module would offer a real annealer."""

from dwave.system import LazyFixedEmbeddingComposite
from dwave.system.testing import MockDWaveSampler

bare = MockDWaveSampler(topology_type="chimera", topology_shape=[3, 3, 4])
embedded = LazyFixedEmbeddingComposite(bare)
