"""Fits the feature path on a graph's warm nodes."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.tables.frames import has_times

from .encoder import FeatureEncoder
from .rows import EncodedModality
from .tokens import Tokenizer, neighbor_tokens

#: A model keeps a row of weights for each word, so this bounds its size.
MAX_WORDS = 2**18
#: Wider modalities are projected. Twice as many directions score the same.
TOKEN_WIDTH = 128


def fit_encoders(
    warm: Subgraph, generator: Generator, keep_ids: bool = False
) -> dict[str, FeatureEncoder]:
    """Fits an encoder for each modality.

    Args:
        keep_ids: Whether to keep enough words for one-hot node ids.
    """
    max_words = max(MAX_WORDS, keep_ids * warm.num_nodes)
    return {
        name: fit_encoder(warm.graph, modality, generator, max_words)
        for name, modality in warm.inputs.items()
    }


def fit_encoder(
    graph: Graph,
    modality: Modality,
    generator: Generator,
    max_words: int = MAX_WORDS,
) -> FeatureEncoder:
    name, roles = modality.name, modality.roles
    if has_times(graph.store.get(name)):
        raise ValueError(
            f"'{name}' has dates or durations, which are no numbers. Build "
            f"the graph with 'from_table', which reads them"
        )
    if graph.schema and not modality.level and roles is None:
        roles = graph.schema.roles(name, modality.width)
        columns = [c.name for c in graph.schema.modalities.get(name, [])]
        if columns and bool(modality.missing.all()):
            raise ValueError(
                f"The columns {columns} are empty in every row that training "
                f"may use. Remove them from the features"
            )
    return FeatureEncoder.fit(
        modality.sample(generator), max_words=max_words, roles=roles
    )


def encode_modalities(
    warm: Subgraph, encoders: Mapping[str, FeatureEncoder]
) -> list[EncodedModality]:
    return [
        EncodedModality(warm.inputs[name], encoder, warm.device)
        for name, encoder in encoders.items()
    ]


class Tokens(NamedTuple):
    """For each modality of the warm nodes, what a Transformer reads."""

    modalities: list[EncodedModality]
    tokenizers: list[Tokenizer]
    hops: list[Tensor]
    #: An earlier fit's scores for each node, which ridge models then add to.
    start: Tensor | None = None

    def starting_from(self, linear: Tensor) -> 'Tokens':
        """Takes a weight for each encoded column, and then a bias."""
        widths = [modality.encoder.out_width for modality in self.modalities]
        *weights, bias = linear.to(self.hops[0].device).split([*widths, 1])
        scores = map(EncodedModality.project, self.modalities, weights)
        return self._replace(start=sum(scores, bias))

    def up_to(self, level: int) -> 'Tokens':
        """Leaves out the inputs of higher levels, which come last."""
        count = sum(m.modality.level <= level for m in self.modalities)
        modalities, tokenizers, hops, start = self
        return Tokens(
            modalities[:count], tokenizers[:count], hops[:count], start
        )

    def start_at(self, nodes: Tensor) -> Tensor | None:
        return None if self.start is None else self.start[nodes]

    @classmethod
    def make(
        cls,
        warm: Subgraph,
        encoders: Mapping[str, FeatureEncoder],
        max_width: int | None,
        num_hops: int,
        generator: Generator,
        whole_width: int = 0,
    ) -> 'Tokens':
        modalities = encode_modalities(warm, encoders)
        views = list(warm.views.values())
        tokenizers = [
            Tokenizer.fit(
                modality,
                views,
                max_width,
                num_hops * len(modalities),
                generator,
                whole_width,
            )
            for modality in modalities
        ]
        return cls.propagate(warm, modalities, tokenizers, num_hops)

    @classmethod
    def propagate(
        cls,
        warm: Subgraph,
        modalities: list[EncodedModality],
        tokenizers: list[Tokenizer],
        num_hops: int,
    ) -> 'Tokens':
        views = list(warm.views.values())
        hops = [
            neighbor_tokens(modality, tokenizer, views, num_hops)
            for modality, tokenizer in zip(modalities, tokenizers, strict=True)
        ]
        return cls(modalities, tokenizers, hops)
