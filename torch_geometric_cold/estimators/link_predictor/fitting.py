"""Fits what a model keeps of each view, once the query network is trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data.features import modality_names
from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.tables.schema import SCHEMA
from torch_geometric_cold.estimators.job import Job
from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.training.loop import train
from torch_geometric_cold.utils import move_all

from .candidates import Candidates
from .history import History
from .log import RELATED, Log
from .network import LinkNetwork
from .profiles import read_profiles
from .ranker import DIRECT_PRIOR, FAR_PRIOR, Examples, Ranker, RankerObjective
from .replay import (
    MAX_KNOWN,
    Episode,
    choose_half_life,
    cut_episodes,
    fold_episodes,
)
from .signals import Queries
from .vectors import fit_key_weights

#: This share of an example's shortlist is random. With `candidates`, the ranker
#: must also score those that have few votes.
RANDOM_SHARE = 1 / 8


@dataclass
class ViewFitter:
    job: Job
    network: LinkNetwork
    warm: Subgraph
    modalities: Sequence[EncodedModality]
    #: The nodes that the query network has not seen, on the CPU.
    held: Tensor
    generator: Generator

    def fit(self, name: str, log: Log) -> Candidates:
        graph, far = self.job.graph, log.node_type
        store = graph.data[far] if far else graph.store
        tensors = {'positions': self.warm.nodes.cpu()}
        if far is not None:
            linked, target = log.target.unique(return_inverse=True)
            if SCHEMA in store or modality_names(store):
                tensors['positions'] = torch.arange(log.size[1])
                tensors |= read_profiles(graph, far, linked, self.generator)
            else:  # Known by links alone, and cold nodes' must leave no trace.
                tensors['positions'] = linked
                size = log.size[0], len(linked)
                log = log._replace(target=target, size=size)
        if log.time is not None:
            half_life = choose_half_life(log.target, log.time)
            tensors['half_life'] = torch.tensor(half_life)
        rankers = self._rankers(name, log, tensors)

        tensors |= log.tensors()
        tensors['key_weights'] = fit_key_weights(
            self._history(tensors, log),
            self.held.to(self.network.device),
            self.generator,
        )
        if (ids := store.get('node_id')) is not None:
            ids = [plain_scalar(ids[i]) for i in tensors['positions'].tolist()]
        return Candidates(tensors, far, ids, [x.config() for x in rankers])

    def _history(self, tensors: dict[str, Tensor], log: Log) -> History:
        tensors = move_all(tensors, self.network.device)
        return History.of(tensors, self.network.embeddings, not log.node_type)

    def _rankers(
        self, name: str, log: Log, tensors: dict[str, Tensor]
    ) -> list[Ranker]:
        """One ranker for both kinds of query serves each a little worse."""
        without_links: list[Examples] = []
        with_links: list[Examples] = []
        for episodes in (
            cut_episodes(log, self.held, self.job.recipe.num_held_out),
            fold_episodes(log, self.held),  # If the cuts have taught nothing.
        ):
            if _have_links(without_links):
                break
            without_links, with_links = [], []
            for episode in (x for x in episodes if len(x.past.source) > 0):
                past = tensors | episode.past.tensors()
                if log.node_type is None:
                    past['voting'] = episode.present
                history = self._history(past, log)
                batches = list(self._search(episode, history, name == RELATED))
                without_links += self._examples(episode, history, batches, 0)
                if name != RELATED:  # In which no query names its links.
                    with_links += self._examples(
                        episode, history, batches, MAX_KNOWN
                    )
        prior = FAR_PRIOR if log.node_type else DIRECT_PRIOR
        rankers = [self._trained(prior, without_links)]
        if _have_links(with_links):
            rankers.append(self._trained(prior, with_links))
        return rankers

    def _trained(
        self, prior: dict[str, float], examples: list[Examples]
    ) -> Ranker:
        signals = [name for part in examples for name in part.signals]
        ranker = Ranker.starting_from(prior, signals, self.generator)
        if _have_links(examples):
            objective = RankerObjective(
                ranker.to(self.network.device), examples
            )
            recipe = replace(
                self.job.recipe,
                epochs=None,
                steps=self.job.recipe.ranker_steps,
                batch_size=64,
                lr=0.02,
            )
            schedule = recipe.schedule(len(objective.nodes))
            train(objective, recipe, schedule, self.job.runtime)
        return ranker

    @torch.no_grad()
    def _search(
        self, episode: Episode, history: History, is_related: bool
    ) -> Iterator[tuple[Tensor, Queries]]:
        """Yields batches of places in the episode, and their look-alikes."""
        network, device = self.network, self.network.device
        links = episode.links
        asked = links.row[episode.present[links.col]].unique()
        for part in network.batches(history, len(asked)):
            nodes = episode.nodes[asked[part]]
            rows = read_rows(self.modalities, nodes.to(self.warm.device))
            missing = rows.missing.clone()
            # New rows may lack their relations.
            missing[::2, network.num_features :] = True
            queries = network.search(
                rows.hide(missing).to(device),
                history,
                related={} if is_related else None,
                selves=nodes.to(device),
            )
            yield asked[part].to(device), queries

    @torch.no_grad()
    def _examples(
        self,
        episode: Episode,
        history: History,
        batches: Sequence[tuple[Tensor, Queries]],
        most_known: int,
    ) -> Iterator[Examples]:
        network, device = self.network, self.network.device
        parts = episode.draw(most_known, self.generator)
        known, past, later = (links.to(device) for links in parts)
        asked = (later.ptr.diff() > 0) & (
            known.ptr.diff() >= min(most_known, 1)
        )
        present = episode.present.to(device)
        for index, queries in batches:
            if len(kept := asked[index].nonzero()[:, 0]) == 0:
                continue
            index, nodes = index[kept], episode.nodes.to(device)[index[kept]]
            queries = network.with_links(
                queries.part(kept), history, known[index], nodes
            )
            size = len(index), int(RANDOM_SHARE * network.shortlist_size)
            drawn = torch.randint(len(history), size, generator=self.generator)
            queries = queries._replace(
                barred=past[index], drawn=drawn.to(device)
            )
            truth, done = later[index].to_dense() > 0, 0
            for listed, valid, signals in network.shortlists(
                history, queries, 1, present
            ):
                span = slice(done, done := done + len(listed))
                if history.is_direct:
                    valid &= listed != nodes[span, None]
                linked = truth[span].gather(1, listed) & valid
                yield Examples(nodes[span], signals, valid, linked)


def _have_links(examples: list[Examples]) -> bool:
    return any(bool(part.linked.any()) for part in examples)
