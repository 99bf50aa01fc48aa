"""Choosing a model for a spectrum: comparing candidates, and searching for them."""

from tsneural.sfs.choice.comparing import compare, named_models
from tsneural.sfs.choice.ranking import Ranking
from tsneural.sfs.choice.searching import search

__all__ = ["Ranking", "compare", "named_models", "search"]
