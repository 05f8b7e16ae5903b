from collections.abc import Sequence
from dataclasses import dataclass

from torch_geometric_cold.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class LinkRecipe(Recipe):
    """How the link predictor trains. It also has the settings of
    :class:`Recipe`, which apply to the query network.

    Args:
        channels: The width of each layer of the query network.
        dropout: The dropout rate on words and on an embedding's columns.
        temperature: That of the contrastive loss.
        look_alikes: How many similar nodes vote, by features and by
            embedding. By known links, three times as many do.
        shortlist: How many candidates the ranker scores for a query.
        num_held_out: The most nodes that are held out to train the rankers.
        ranker_steps: About how many steps each of those takes.
    """

    channels: Sequence[int] = (256, 64)
    dropout: float = 0.4
    temperature: float = 0.1
    look_alikes: int = 100
    shortlist: int = 256
    num_held_out: int = 1500
    ranker_steps: int = 200
    steps: int = 400
    batch_size: int | None = 512
    min_epochs: int = 1
    modality_dropout: float = 0.15


RECIPES = {'default': LinkRecipe()}
