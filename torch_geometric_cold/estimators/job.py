"""What one fit is given, and what it prepares before it trains."""

import copy
from dataclasses import astuple, dataclass
from typing import Any

from torch import Tensor

from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.training.recipe import Schedule
from torch_geometric_cold.training.runtime import Runtime
from torch_geometric_cold.utils import move_all

from .network import Network


@dataclass
class Job:
    """One call of :meth:`ColdStartEstimator.fit`."""

    #: A :class:`ReachGraph`, once the paths are chosen.
    graph: Any
    cold: Tensor
    recipe: Any
    runtime: Runtime
    #: The fitted network that a warm start goes on from.
    earlier: Any
    #: For a fit that learns from every row, the one before it that held some
    #: out to validate.
    validated: 'Prepared | None' = None
    #: For the fresh fit that a warm start is compared with, the latter's task.
    task: str | None = None


@dataclass
class Prepared:
    """Everything that a fit works out before its first step.

    Bases and targets come from eigenvectors, whose signs and order may differ
    on other hardware. So they are made once, and other processes and resumed
    fits get them through :meth:`state`.
    """

    #: Untrained, but with its encoders and bases.
    network: Any
    warm: Subgraph
    #: The result of :meth:`Network.read_warm`, which is left out of the state.
    inputs: Any
    #: The mask of the nodes that training or validation reads.
    read: Tensor
    schedule: Schedule
    #: Tensors for the objective, on the device of :obj:`warm`.
    targets: dict[str, Any]
    #: Attributes for the estimator, as plain values.
    fitted: dict[str, Any]
    #: Whether the fit holds out rows of its own, and is repeated with them.
    is_repeated: bool = False
    #: What validation decided, once the first process has finished the network.
    calibration: Any = None

    def state(self) -> dict[str, Any]:
        """Returns plain containers and CPU tensors."""
        state = {
            'network': self.network.config(),
            'warm': self.warm.keep,
            'read': self.read,
            'schedule': astuple(self.schedule),
            'targets': self.targets,
            'fitted': self.fitted,
            'is_repeated': self.is_repeated,
        }
        # Copied, since training changes the network's weights in place.
        state['network'] = copy.deepcopy(state['network'])
        return move_all(state, 'cpu')

    @classmethod
    def from_state(
        cls, state: dict[str, Any], job: Job, network_class: type[Network]
    ) -> 'Prepared':
        network = network_class.from_config(state['network'])
        warm = Subgraph(job.graph, state['warm'], job.recipe.normalize_edges)
        return cls(
            network,
            warm,
            network.read_warm(warm),
            state['read'],
            Schedule(*state['schedule']),
            move_all(state['targets'], warm.device),
            state['fitted'],
            state['is_repeated'],
        )
