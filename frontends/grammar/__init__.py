"""Structured output: constraints from requests, compiled to the token masks that enforce them."""

from .compiler import Grammars
from .constraints import refuse_conflicts, spec_of
from .guide import Grammar, Guide
from .spec import GrammarSpec

__all__ = ["Grammar", "GrammarSpec", "Grammars", "Guide", "refuse_conflicts", "spec_of"]
