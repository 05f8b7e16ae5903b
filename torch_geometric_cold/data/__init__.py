"""The data convention: reads, writes and checks views and modalities."""

from .files import load_graph, save_graph
from .graph import Graph
from .tables.build import from_table
from .tables.linked import from_tables

__all__ = ['Graph', 'from_table', 'from_tables', 'load_graph', 'save_graph']
