"""Compilation of `pattern` and `choices` to a DFA over a reader's alphabet.

Python's own parser parses the pattern, so it has the semantics of `re` in any script. The
libraries that build automata either support only ASCII or cannot limit a state explosion.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from ivnet import _core
from ivnet._utils.text import format_list, truncate_text
from ivnet._utils.types import Array
from ivnet._validation.checks import require
from ivnet.fields._sequences import LabelSequences, compute_starts, iter_slices, validate_texts

Pattern = str | re.Pattern[str] | None
Choices = Iterable[str] | None

MAX_CHOICES = 100_000
MAX_PATTERN_LENGTH = 2000
_MAX_NFA_STATES = 5000
_MAX_STATE_VISITS = 500_000
# The positions in a text at which anchors match, as bit flags.
_AT_START, _AT_END = 1, 2

_parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")


def list_choices(choices: Choices) -> tuple[str, ...] | None:
    """Validate the argument `choices`, which may be an iterator, and return its strings."""
    if choices is None:
        return None
    if isinstance(choices, Iterable) and not isinstance(choices, str | bytes):
        choices = islice(choices, MAX_CHOICES + 1)
    strings = validate_texts(choices, "choices")
    require(0 < len(strings) <= MAX_CHOICES, f"choices must have 1 to {MAX_CHOICES:,} items.")
    return tuple(strings)


def compile_constraints(
    alphabet: Array, pattern: Pattern, choices: Choices
) -> _core.Automaton | None:
    """Return the automaton of the texts that satisfy both, or None if both are None."""
    dfa = None if pattern is None else Dfa.from_pattern(pattern, alphabet.tolist())
    if (strings := list_choices(choices)) is None:
        require(
            dfa is None or any(dfa.accepting),
            f"{_format_pattern(pattern)} requires characters outside the reader's alphabet: "
            f"{format_list(alphabet.tolist(), 40)}.",
        )
        return None if dfa is None else dfa.build_engine()
    texts = LabelSequences.from_strings(strings, alphabet)
    is_known = np.isin(texts.alphabet, alphabet)
    unknown = format_list(texts.alphabet[~is_known].tolist())
    reason = f"characters outside the reader's alphabet: {unknown}."
    usable = np.setdiff1d(np.arange(len(strings)), texts.text_ids[~is_known[texts.labels]])
    require(len(usable), f"All choices contain {reason}")
    if ignored_count := len(strings) - len(usable):
        message = f"{ignored_count:,} choices cannot be read, because they contain {reason}"
        warnings.warn(message, stacklevel=4)
    texts = texts.select_texts(usable).with_alphabet(alphabet)
    if dfa is not None:
        label_list = texts.labels.tolist()
        is_accepted = [dfa.is_accepted(label_list[span]) for span in iter_slices(texts.starts)]
        require(any(is_accepted), f"No item of choices matches {_format_pattern(pattern)}.")
        texts = texts.select_texts(np.flatnonzero(is_accepted))
    return build_trie(texts)


def build_trie(texts: LabelSequences) -> _core.Automaton:
    """Build the prefix tree of `texts`, one level at a time."""
    lengths = texts.lengths
    states = np.zeros(len(lengths), np.int64)
    state_count = 1
    active = np.arange(len(lengths))
    arcs = [np.empty(0, np.int64)]  # Each is its source state * len(alphabet) + its label.
    for depth in range(lengths.max(initial=0)):
        active = active[lengths[active] > depth]
        keys = states[active] * len(texts.alphabet) + texts.labels[texts.starts[active] + depth]
        new_arcs, arc_indices = np.unique(keys, return_inverse=True)
        states[active] = state_count + arc_indices
        state_count += len(new_arcs)
        arcs.append(new_arcs)
    sources, labels = np.divmod(np.concatenate(arcs), len(texts.alphabet))
    starts = np.searchsorted(sources, np.arange(state_count + 1))
    accepting = np.isin(np.arange(state_count), states)
    return _core.Automaton(starts, labels, np.arange(1, state_count), accepting)


def _format_pattern(pattern: Pattern) -> str:
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    return f"pattern={truncate_text(repr(source), 40)}"


def _compile_pattern(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    name = _format_pattern(pattern)
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    require(isinstance(source, str), f"{name} must be a string, not {type(source).__name__}.")
    require(
        len(source) <= MAX_PATTERN_LENGTH, f"{name} has over {MAX_PATTERN_LENGTH:,} characters."
    )
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is not a valid regular expression: {error}.") from None


class Dfa(NamedTuple):
    """`arcs[state]` maps a label to the next state. Every state is reachable from state 0."""

    arcs: list[dict[int, int]]
    accepting: list[bool]

    @classmethod
    def from_pattern(cls, pattern: str | re.Pattern[str], alphabet: Sequence[str]) -> Self:
        """Apply the subset construction: each state is a set of NFA states."""
        nfa = _Nfa(_compile_pattern(pattern))
        # The start state is never reused, because only there do the anchors ^ and \A match.
        states = [nfa.compute_closure([0], _AT_START)]
        state_indices: dict[frozenset[int], int] = {}
        arcs: list[dict[int, int]] = []
        for state in states:
            arcs.append({})
            for label, character in enumerate(alphabet):
                if successor := nfa.compute_successors(state, character):
                    if successor not in state_indices:
                        state_indices[successor] = len(states)
                        states.append(successor)
                    arcs[-1][label] = state_indices[successor]
        accepting = [
            nfa.final_state in nfa.compute_closure(state, _AT_END if index else _AT_START | _AT_END)
            for index, state in enumerate(states)
        ]
        return cls(arcs, accepting)

    def is_accepted(self, labels: Iterable[int]) -> bool:
        state = 0
        for label in labels:
            if (state := self.arcs[state].get(label, -1)) < 0:
                return False
        return self.accepting[state]

    def build_engine(self) -> _core.Automaton:
        pairs = np.array([pair for arcs in self.arcs for pair in arcs.items()], np.int32)
        starts = compute_starts([len(arcs) for arcs in self.arcs])
        labels, targets = pairs.reshape(-1, 2).T
        return _core.Automaton(starts, labels, targets, self.accepting)


class _Nfa:
    """Thompson's construction. A state has epsilon arcs, or one arc that consumes a code point."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._epsilon_arcs: list[list[int]] = [[]]
        self._arcs: dict[int, tuple[re.Pattern[str], int]] = {}
        # The position in the text that each anchor state requires.
        self._anchors: dict[int, int] = {}
        self._closures: dict[tuple[tuple[int, ...], int], frozenset[int]] = {}
        self._visit_count = 0
        self._size_error = (
            f"{_format_pattern(pattern)} exceeds the limit of {_MAX_NFA_STATES:,} NFA states or "
            f"{_MAX_STATE_VISITS:,} state visits. Reduce the repeat counts, or pass choices."
        )
        syntax_tree = _parser.parse(pattern.pattern, pattern.flags)
        self.final_state = self._add_sequence(syntax_tree, 0, pattern.flags)

    def compute_closure(self, states: Iterable[int], position: int = 0) -> frozenset[int]:
        """Return the epsilon closure at a `position` that is `_AT_START`, `_AT_END`, both or 0."""
        if (key := (tuple(states), position)) not in self._closures:
            visited, stack = set(key[0]), list(key[0])
            while stack:
                state = stack.pop()
                if self._anchors.get(state, 0) & ~position:
                    continue
                unvisited = set(self._epsilon_arcs[state]) - visited
                visited |= unvisited
                stack += unvisited
            self._closures[key] = frozenset(
                state
                for state in visited
                if state in self._arcs or state in self._anchors or state == self.final_state
            )
            self._visit_count += len(visited)
            require(self._visit_count <= _MAX_STATE_VISITS, self._size_error)
        return self._closures[key]

    def compute_successors(self, states: frozenset[int], character: str) -> frozenset[int]:
        for code_point in character:
            arcs = (self._arcs[state] for state in states if state in self._arcs)
            targets = [target for matcher, target in arcs if matcher.match(code_point)]
            states = self.compute_closure(targets)
        return states

    def _add_state(self, *predecessors: int) -> int:
        state = len(self._epsilon_arcs)
        require(state < _MAX_NFA_STATES, self._size_error)
        for predecessor in predecessors:
            self._epsilon_arcs[predecessor].append(state)
        self._epsilon_arcs.append([])
        return state

    def _add_sequence(self, nodes: Any, state: int, flags: int) -> int:
        """Add the syntax `nodes` after `state`, and return their last state."""
        for opcode, value in nodes:
            match opcode.name:
                case "LITERAL" | "NOT_LITERAL" | "IN" | "ANY" | "CATEGORY":
                    node = opcode, value
                    # Python 3.16 parses a class such as \d without the set around it.
                    if opcode.name == "CATEGORY":
                        node = _parser.IN, [node]
                    matcher = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
                    source = self._add_state(state)
                    state = self._add_state()
                    self._arcs[source] = matcher, state
                case "SUBPATTERN":
                    _, added_flags, removed_flags, children = value
                    group_flags = _compiler._combine_flags(flags, added_flags, removed_flags)
                    state = self._add_sequence(children, state, group_flags)
                case "BRANCH":
                    ends = [self._add_sequence(branch, state, flags) for branch in value[1]]
                    state = self._add_state(*ends)
                case "MAX_REPEAT" | "MIN_REPEAT":
                    state = self._add_repeat(value, state, flags)
                case "AT" if "BOUNDARY" not in value.name:
                    anchor = self._add_state(state)
                    # Texts have no line breaks, so the multiline flag has no effect.
                    self._anchors[anchor] = _AT_START if "BEGINNING" in value.name else _AT_END
                    state = self._add_state(anchor)
                case _:
                    raise ValueError(
                        "pattern cannot contain back-references, look-arounds, word boundaries, "
                        f"conditionals or possessive quantifiers, but contains {opcode.name}."
                    )
        return state

    def _add_repeat(self, repeat: tuple[int, int, Any], state: int, flags: int) -> int:
        min_count, max_count, nodes = repeat
        for _ in range(min_count):
            state = self._add_sequence(nodes, self._add_state(state), flags)
        if max_count == _parser.MAXREPEAT:
            loop = self._add_state(state)
            self._epsilon_arcs[self._add_sequence(nodes, loop, flags)].append(loop)
            return self._add_state(loop)
        ends = [state]
        for _ in range(max_count - min_count):
            ends.append(self._add_sequence(nodes, self._add_state(ends[-1]), flags))
        return self._add_state(*ends)
