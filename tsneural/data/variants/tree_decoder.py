"""Genotypes of a tree sequence, many sites at a time; tskit decodes one site for each call from Python."""

from typing import NamedTuple

import numpy as np
import tskit

from tsneural.data.variants.records import ABSENT, MAX_ALLELES, MISSING
from tsneural.jit import jit

NULL = -1


class _Tables(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    parent: np.ndarray
    child: np.ndarray
    insertion_order: np.ndarray
    removal_order: np.ndarray
    position: np.ndarray
    first_mutation: np.ndarray  # of each site, and one past the last
    mutation_node: np.ndarray
    ancestral_state: np.ndarray  # states are indices of their strings
    derived_state: np.ndarray
    column: np.ndarray  # of each node in the genotypes, or NULL


class _Tree(NamedTuple):
    """The tree at the last site decoded."""

    edges_done: np.ndarray  # inserted and removed
    first_child: np.ndarray
    next_sibling: np.ndarray
    previous_sibling: np.ndarray
    num_edges: np.ndarray  # that touch each node
    unmutated: np.ndarray  # the genotypes of a site without mutations: isolated samples are missing
    stack: np.ndarray


class Decoder:
    """Decodes sites from left to right. The ``nodes`` fill the columns where ``is_present``."""

    def __init__(self, ts: tskit.TreeSequence, nodes: np.ndarray, is_present: np.ndarray) -> None:
        column = np.full(ts.num_nodes, NULL)
        column[nodes] = np.flatnonzero(is_present)
        self._states, states = _number_states(ts)
        self._tables = _Tables(
            ts.edges_left,
            ts.edges_right,
            ts.edges_parent,
            ts.edges_child,
            ts.indexes_edge_insertion_order,
            ts.indexes_edge_removal_order,
            ts.sites_position,
            np.append(0, np.cumsum(np.bincount(ts.mutations_site, minlength=ts.num_sites))),
            ts.mutations_node,
            states[: ts.num_sites],
            states[ts.num_sites :],
            column,
        )
        first_child, next_sibling, previous_sibling, stack = np.full((4, ts.num_nodes), NULL, np.int32)
        unmutated = np.where(is_present, MISSING, ABSENT).astype(np.int8)
        self._tree = _Tree(
            np.zeros(2, int),
            first_child,
            next_sibling,
            previous_sibling,
            np.zeros_like(stack),
            unmutated,
            stack,
        )

    def decode(self, start: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the alleles and the genotypes of ``size`` sites."""
        alleles = np.zeros((size, MAX_ALLELES), np.int32)
        genotypes = np.empty((size, len(self._tree.unmutated)), np.int8)
        _decode(self._tables, self._tree, start, alleles, genotypes)
        return self._states.take(alleles), genotypes


def _number_states(ts: tskit.TreeSequence) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct states, and the index among them of each site's and then each mutation's."""
    sites, mutations = ts.tables.sites, ts.tables.mutations
    letters = np.concatenate([sites.ancestral_state, mutations.derived_state])
    offsets = (sites.ancestral_state_offset, mutations.derived_state_offset)
    if all((np.diff(offset) == 1).all() for offset in offsets):
        return np.arange(256, dtype=np.uint32).view("U1"), letters.view(np.uint8).astype(np.int64)
    states = np.concatenate([ts.sites_ancestral_state, ts.mutations_derived_state])
    return np.unique(np.array(states.tolist(), dtype=str), return_inverse=True)


@jit
def _decode(tables: _Tables, tree: _Tree, start: int, alleles: np.ndarray, genotypes: np.ndarray) -> None:
    column, first_child, next_sibling, stack = tables.column, tree.first_child, tree.next_sibling, tree.stack
    next_change = -np.inf
    for row in range(len(genotypes)):
        site = start + row
        if tables.position[site] >= next_change:
            next_change = _advance(tables, tree, tables.position[site])
        for i, call in enumerate(tree.unmutated):
            genotypes[row, i] = call
        alleles[row, 0] = tables.ancestral_state[site]
        num_alleles = 1
        # tskit lists a mutation after those above it, so later ones overwrite earlier ones.
        for mutation in range(tables.first_mutation[site], tables.first_mutation[site + 1]):
            allele = 0
            while allele < num_alleles and alleles[row, allele] != tables.derived_state[mutation]:
                allele += 1
            if allele == num_alleles and allele < MAX_ALLELES - 1:
                alleles[row, allele] = tables.derived_state[mutation]
                num_alleles += 1
            stack[0] = tables.mutation_node[mutation]
            depth = 1
            while depth:
                depth -= 1
                node = stack[depth]
                if column[node] != NULL:
                    genotypes[row, column[node]] = allele
                child = first_child[node]
                while child != NULL:
                    stack[depth] = child
                    depth += 1
                    child = next_sibling[child]


@jit
def _advance(tables: _Tables, tree: _Tree, position: float) -> float:
    """Apply the edge changes up to ``position``, in order, and return where the next one is."""
    inserted, removed = tree.edges_done
    while True:
        next_in = tables.left[tables.insertion_order[inserted]] if inserted < len(tables.left) else np.inf
        next_out = tables.right[tables.removal_order[removed]] if removed < len(tables.left) else np.inf
        if min(next_in, next_out) > position:
            tree.edges_done[0], tree.edges_done[1] = inserted, removed
            return min(next_in, next_out)
        is_removal = next_out <= next_in
        edge = tables.removal_order[removed] if is_removal else tables.insertion_order[inserted]
        parent, child = tables.parent[edge], tables.child[edge]
        if is_removal:
            before, after = tree.previous_sibling[child], tree.next_sibling[child]
            if before == NULL:
                tree.first_child[parent] = after
            else:
                tree.next_sibling[before] = after
            if after != NULL:
                tree.previous_sibling[after] = before
            removed += 1
        else:
            after = tree.first_child[parent]
            tree.previous_sibling[child], tree.next_sibling[child] = NULL, after
            tree.first_child[parent] = child
            if after != NULL:
                tree.previous_sibling[after] = child
            inserted += 1
        for node in (parent, child):
            tree.num_edges[node] += -1 if is_removal else 1
            if tables.column[node] != NULL:
                tree.unmutated[tables.column[node]] = 0 if tree.num_edges[node] else MISSING
