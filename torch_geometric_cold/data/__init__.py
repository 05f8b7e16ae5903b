"""The data convention: reads, writes and checks views and modalities."""

from .files import load_graph, save_graph
from .graph import Graph
from .tables.build import from_table

__all__ = ['Graph', 'from_table', 'load_graph', 'save_graph']
