"""Rewrites a saved model of an earlier format version in today's terms."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.blocks import Embedding
from torch_geometric_cold.features.tokens import Tokenizer


def from_version_1(
    header: dict[str, Any], state: dict[str, Tensor]
) -> dict[str, Any]:
    classifies = header['output'] == 'probabilities'
    encoders, tokenizers = {}, []
    for i, (name, (width, kind, out_width)) in enumerate(
        header['scalers'].items()
    ):
        shift, scale = (
            state[f'_scalers.{i}.shift'],
            state[f'_scalers.{i}.scale'],
        )
        if kind == 'dense':
            block = Embedding(shift=shift, scale=scale, bound=math.inf)
            encoder = FeatureEncoder(
                width, {'embedding': torch.arange(width)}, {'embedding': block}
            )
        else:  # The classifier normalised a bag only after its projection.
            encoder = FeatureEncoder.linear(
                scale, 1 if kind == 'sum' else 0 if classifies else 2
            )
        encoders[name] = encoder.config()
        size, basis = out_width or width, state.get(f'_scalers.{i}.basis')
        tokenizers.append(
            Tokenizer(size, size, basis, normalize=kind != 'dense').config()
        )

    fitted = header['fitted']
    del fitted['split_']
    network = {
        'encoders': encoders,
        'rare': [],
        'arguments': header['arguments'],
        'weights': {
            key.removeprefix('model.'): value
            for key, value in state.items()
            if key.startswith('model.')
        },
    }
    if classifies:
        count = len(fitted['classes_'])
        network |= {
            'tokenizers': tokenizers,
            'task': 'multiclass',
            'scale': torch.full((count,), 1 / float(state['temperature'])),
            'offset': torch.zeros(count),
        }
    else:
        network['neighbor_weights'] = {
            name: 1.5 * trust**2 for name, trust in fitted['trust_'].items()
        }
    fitted |= {
        'normalize_edges_': False,
        'schema_': None,
        'seen_': None,
        'metapaths_': header['params']['metapaths'],
    }
    return {
        'estimator': header['estimator'],
        'kind': 'classifier' if classifies else 'embedder',
        'params': header['params'],
        'fitted': fitted,
        'network': network,
    }


def from_version_2(header: dict[str, Any]) -> dict[str, Any]:
    # An embedder's own recipe keeps its meaning under today's defaults.
    recipe, network = header['params']['recipe'], header['network']
    if header['kind'] == 'embedder' and isinstance(recipe, dict):
        recipe['shared_encoder'] = not (recipe['alpha'] or recipe['beta'])
        recipe['num_neighbors'] = 0
    if header['kind'] == 'link predictor':
        network['views'] = network.pop('rankers')
        for view in network['views'].values():
            view['tensors']['voting'] = torch.ones(len(network['embeddings']))
            ranker = _named_ranker(view.pop('weights'), view['node_type'])
            view['rankers'] = [ranker]
    return header


def _named_ranker(mlp: dict[str, Tensor], far: str | None) -> dict[str, Any]:
    """Format 2 had these signals in this order, and its prior in the code."""
    spaces = 'features', 'embedding', 'relations'
    votes = 'broad', 'narrow', 'nearest', 'shared'
    signals = [
        *(f'{space}: similarity' for space in spaces),
        *(f'{space}: {vote} vote' for space in spaces for vote in votes),
        *(f'{space}: best similarity' for space in spaces),
        *('linker similarity', 'own similarity', 'degree'),
    ]
    prior = {'features: similarity': 2.0, 'relations: similarity': 2.0}
    if far is not None:
        prior = {f'{space}: narrow vote': 1.0 for space in spaces}
        prior['linker similarity'] = 4.0
    weights = {f'mlp.{key}': value for key, value in mlp.items()} | {
        'linear.weight': torch.tensor([[prior.get(x, 0.0) for x in signals]]),
        'linear.bias': torch.zeros(1),
        'mean': torch.zeros(len(signals)),
        'scale': torch.ones(len(signals)),
    }
    return {'signals': signals, 'weights': weights, 'gives_shares': True}
