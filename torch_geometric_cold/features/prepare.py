"""Fits the feature path on a graph's warm nodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph

from .encoder import FeatureEncoder
from .rows import EncodedModality
from .tokens import Tokenizer, neighbor_tokens

#: A model keeps a row of weights for each word. Rarer words than these teach
#: little, and would set the cost of every step.
MAX_WORDS = 2**17
#: Wider modalities are projected. Twice as many directions score the same.
TOKEN_WIDTH = 128


def fit_encoders(
    warm: Subgraph,
    generator: Generator,
    fitted: Mapping[str, FeatureEncoder] | None = None,
    keep_ids: bool = False,
) -> dict[str, FeatureEncoder]:
    """Fits an encoder for each modality, or extends those :obj:`fitted`.

    Args:
        keep_ids: Whether to keep enough words for one-hot node ids.
    """
    max_words = max(MAX_WORDS, keep_ids * warm.num_nodes)
    if fitted is not None:
        if empty := fitted.keys() - warm.inputs.keys():
            raise ValueError(
                f"'warm_start' needs some values in {sorted(empty)}, which the "
                f"model was fitted on"
            )
        return {
            name: encoder.with_new_words(
                warm.inputs[name].sample(generator), max_words
            )
            for name, encoder in fitted.items()
        }
    encoders = {
        name: FeatureEncoder.fit(
            modality.sample(generator), max_words=max_words
        )
        for name, modality in warm.inputs.items()
    }
    schema = warm.graph.schema
    for name, kinds in (schema.modalities if schema else {}).items():
        # A table's empty cells are NaN, so its zeros are values.
        if name in encoders and {*kinds.values()} <= {
            'number',
            'boolean',
            'date',
        }:
            encoders[name].zero_is_absent = False
    return encoders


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

    @classmethod
    def make(
        cls,
        warm: Subgraph,
        encoders: Mapping[str, FeatureEncoder],
        max_width: int | None,
        num_hops: int,
        generator: Generator,
        fitted: Sequence[Tokenizer] = (),
    ) -> 'Tokens':
        modalities = encode_modalities(warm, encoders)
        views = list(warm.views.values())
        tokenizers = [
            old.widened(m) for old, m in zip(fitted, modalities, strict=False)
        ] or [
            Tokenizer.fit(
                modality,
                views,
                max_width,
                num_hops * len(modalities),
                generator,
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


def nodes_with_known_columns(
    graph: Graph, encoders: Mapping[str, FeatureEncoder], nodes: Tensor
) -> Tensor:
    """Leaves out the nodes that have many words which the encoders lack."""
    for name, encoder in encoders.items():
        nodes = nodes[
            encoder.known_share(graph.inputs[name].rows(nodes)).cpu() >= 0.9
        ]
    return nodes
