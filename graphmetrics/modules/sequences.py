"""Sequences of tokens: CTC's greedy decoding, and the edit distance of many pairs at once.

All sequences lie end to end in `tokens`. A pair's *spans* are the start and the length of each of its two.
The distance is Myers' (1999): a column of the table is kept as the bits where it rises and where it falls.
Columns are cut into *blocks*, and each block runs one token behind the block above it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import (
    add_at,
    length,
    order,
    places,
    quotient,
    starts,
    take,
    where_true,
    zeros,
)
from graphmetrics.modules.primitives import _clip, _operator, reshape_like
from graphmetrics.modules.step import Step

_BITS = 24  # float32 holds their sum exactly, so one MatMul packs them


@_operator
def _leading(values: Tensor, like: Tensor) -> Tensor:
    """As many entries of the last axis as `like` has."""
    return values[..., : like.shape[0]].clone()


@_leading.register_fake  # type: ignore[attr-defined, untyped-decorator]
def _(values: Tensor, like: Tensor) -> Tensor:
    return values.new_empty(*values.shape[:-1], like.shape[0])


class GreedyPath(Step):
    """The best class of each frame of `[B, T, C]`, or -1 for the blank and for a repeat."""

    example = "f32[B,T,C] i64[]"

    def forward(self, scores: Tensor, blank: Tensor) -> Tensor:
        best = scores.argmax(2)
        before = torch.cat([best[:, :1] * 0 - 1, best], 1)[:, :-1]
        return (best + 1) * ((best != before) & (best != blank)).long() - 1


class Packed(NamedTuple):
    tokens: Tensor
    spans: Tensor


class PackTokens(Step):
    """Rows of ids without their padding. One more token follows, so that there is always one to read."""

    example = "i32[B,N] b[B,N] i32[B,M] b[B,M]"

    def forward(self, preds: Tensor, in_preds: Tensor, target: Tensor, in_target: Tensor) -> Packed:
        rows, kept = torch.cat([preds, target], 1), torch.cat([in_preds, in_target], 1)
        first, second = in_preds.float().sum(1).long(), in_target.float().sum(1).long()
        start = starts(first + second)
        tokens = torch.cat([take(rows.reshape(-1), where_true(kept)), torch.zeros(1, dtype=torch.int32)])
        return Packed(tokens, torch.stack([start, first, start + first, second], 1))


def _owners(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, none of them 0: each entry's run, and its place in that."""
    first = starts(counts)
    owner = add_at(zeros(counts.sum()), first, torch.ones_like(first)).cumsum(0) - 1
    return owner, places(owner) - take(first, owner)


def _read(tokens: Tensor, at: Tensor) -> Tensor:
    return take(tokens, _clip(at, torch.tensor(0), length(tokens) - 1))


class Blocks(NamedTuple):
    rises: Tensor
    nothing: Tensor
    pair: Tensor
    counts: Tensor
    column: Tensor
    start: Tensor
    depth: Tensor
    last_bit: Tensor
    rounds: Tensor


class LayOutBlocks(Step):
    """The longer of a pair is the `column`, and the shorter is read from `start` on, a token a round.

    The pairs that take the most `rounds` come first. The block that `counts` is the last of its pair.
    """

    example = "i32[T] i64[B,4]"

    def forward(self, tokens: Tensor, spans: Tensor) -> Blocks:
        swapped = spans[:, 1] < spans[:, 3]
        longer, shorter = torch.maximum(spans[:, 1], spans[:, 3]), torch.minimum(spans[:, 1], spans[:, 3])
        top = torch.where(swapped, spans[:, 2], spans[:, 0])
        extra = quotient((longer - 1).clamp(min=0), torch.tensor(_BITS))
        ranked = order((shorter + extra).double(), True)
        owner, depth = _owners(take(extra, ranked) + 1)
        pair = take(ranked, owner)
        at = (take(top, pair) + depth * _BITS)[None] + torch.arange(_BITS)[:, None]
        bits = (take(longer, pair) - depth * _BITS).clamp(1, _BITS)
        return Blocks(
            (depth * 0 + (2**_BITS - 1)).int(),
            (depth * 0).int(),
            pair,
            ((depth == take(extra, pair)) & (take(shorter, pair) > 0)).int(),
            reshape_like(_read(tokens, at.reshape(-1)), at),
            take(spans[:, 0] + spans[:, 2] - top, pair) - depth,
            depth.int(),
            take(torch.tensor([2**n for n in range(_BITS)], dtype=torch.int32), bits - 1),
            take(shorter + extra, pair).int(),
        )


class EditState(NamedTuple):
    again: Tensor
    done: Tensor
    rises: Tensor
    falls: Tensor
    carry: Tensor
    change: Tensor
    finished: Tensor


class EditRound(Step):
    """Moves each block on by one token, until `done` rounds reach `until`.

    A block's `carry` is how its last cell changed, and `change` sums that. Those of pairs that are through
    move to the front of `finished`, so a long pair does not keep the short ones at work.
    """

    example = "i32[] i32[K] i32[K] i32[K] i32[K] i32[F] i32[] i32[T] i32[24,A] i64[A] i32[A] i32[A] i32[A]"

    def forward(
        self,
        done: Tensor,
        rises: Tensor,
        falls: Tensor,
        carry: Tensor,
        change: Tensor,
        finished: Tensor,
        until: Tensor,
        tokens: Tensor,
        column: Tensor,
        start: Tensor,
        depth: Tensor,
        last_bit: Tensor,
        rounds: Tensor,
    ) -> EditState:
        start, depth, last_bit, rounds = (_leading(each, rises) for each in (start, depth, last_bit, rounds))
        same = (_leading(column, rises) == _read(tokens, start + done.long())[None]).float()
        powers = torch.tensor([[2.0**n for n in range(_BITS)]])
        # With no match and no carry, a block that has not begun stays as it is.
        equal = (powers @ same)[0].int() * (depth <= done).int()
        above, first = _leading(torch.cat([torch.zeros(1, dtype=torch.int32), carry]), rises), depth == 0
        grew, shrank = ((above > 0) | first).int(), ((above < 0) & ~first).int()
        down, equal = equal | falls, equal | shrank
        across = (((equal & rises) + rises) ^ rises) | equal
        more, less = falls | ~(across | rises), rises & across
        carry = ((more & last_bit) > 0).int() - ((less & last_bit) > 0).int()
        more, less = more + more + grew, less + less + shrank
        rises, falls = (less | ~(down | more)) & (2**_BITS - 1), more & down
        change, done = change + carry, done + 1
        going = zeros(self.ops.count_all(rounds > done).long(), torch.int32)  # NonZero is far slower
        torch._check(going.shape[0] <= change.shape[0])  # type: ignore[no-untyped-call]
        finished = torch.cat([change[going.shape[0] :], finished])
        rises, falls, carry, change = (_leading(each, going) for each in (rises, falls, carry, change))
        return EditState((length(going) > 0) & (done < until), done, rises, falls, carry, change, finished)


class Edits(NamedTuple):
    total: Tensor
    weight: Tensor


class EditDistances(Step):
    """Each pair's substitutions, deletions and insertions, and its target's length."""

    example = "i64[B,4] i64[A] i32[A] i32[A]"

    def forward(self, spans: Tensor, pair: Tensor, counts: Tensor, change: Tensor) -> Edits:
        edits = add_at(torch.maximum(spans[:, 1], spans[:, 3]), pair, (counts * change).long())
        return Edits(edits[:, None].double(), spans[:, 3:].double())


class WrongPlaces(Step):
    """Whether a pair differs at exactly 0, 1 and 2 places, with no alignment."""

    example = "i32[T] i64[B,4]"

    def forward(self, tokens: Tensor, spans: Tensor) -> Tensor:
        shorter = torch.minimum(spans[:, 1], spans[:, 3])
        pair, at = _owners(shorter + 1)
        first, second = (_read(tokens, take(spans[:, side], pair) + at) for side in (0, 2))
        differs = (first != second) & (at < take(shorter, pair))
        wrong = add_at((spans[:, 1] - spans[:, 3]).abs(), pair, differs.long())
        return (wrong[:, None] == torch.arange(3)).double()
