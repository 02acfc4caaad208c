"""Blackjack with an infinite deck, as an exact model."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from service.core.arrays import FloatArray, Json
from service.core.errors import InputError, format_value
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import Axis, Space
from service.datasets.context import ParseContext
from service.envs.base import EnvironmentConfig

CARD_PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
OBSERVATION_SHAPE = (32, 11, 2)
OBSERVATION_COUNT = 32 * 11 * 2
STICK, HIT = 0, 1
BUST = 0
"""The total assigned to a busted dealer, which loses to every player total."""


class Hand(NamedTuple):
    total: int = 0
    soft: bool = False
    """Whether an ace is counted as 11."""
    natural: bool = False
    """Whether the first two cards total 21."""

    def add_card(self, card: int) -> "Hand":
        """Return this hand plus `card`, where 1 is an ace."""
        hard_total = self.total - 10 * self.soft + card
        soft = (self.soft or card == 1) and hard_total + 10 <= 21
        return Hand(hard_total + 10 * soft, soft)


PLAYABLE_HANDS = [
    *(Hand(total) for total in range(4, 22)),
    *(Hand(total, soft=True) for total in range(12, 22)),
]
"""The hands in which the player acts, except for a natural."""


def deal_hand(first_card: int, second_card: int) -> Hand:
    """Return the initial hand of `first_card` and `second_card`."""
    hand = Hand().add_card(first_card).add_card(second_card)
    return hand._replace(natural=hand.total == 21)


@cache
def compute_dealer_distribution(hand: Hand) -> dict[Hand, float]:
    """Return the probability of each final hand of a dealer who holds `hand`."""
    if hand.total >= 17:
        return {Hand(hand.total if hand.total <= 21 else BUST, natural=hand.natural): 1.0}
    distribution: dict[Hand, float] = defaultdict(float)
    for card, probability in CARD_PROBABILITIES.items():
        for final_hand, final_probability in compute_dealer_distribution(
            hand.add_card(card)
        ).items():
            distribution[final_hand] += probability * final_probability
    return distribution


def encode_observation(hand: Hand, dealer_card: int) -> int:
    """Return the index of the observation of `hand` and `dealer_card`."""
    return int(np.ravel_multi_index((hand.total, dealer_card, int(hand.soft)), OBSERVATION_SHAPE))


def encode_state(hand: Hand, dealer_card: int) -> int:
    """Return the state index. A natural is observed as a soft 21 but can pay more, so it has a
    hidden state for each `dealer_card`."""
    return (
        OBSERVATION_COUNT + dealer_card - 1
        if hand.natural
        else encode_observation(hand, dealer_card)
    )


class BlackjackConfig(EnvironmentConfig):
    """Get closer to 21 than the dealer without exceeding it."""

    id: Literal["Blackjack-v1"] = "Blackjack-v1"
    natural: bool = False
    sab: bool = True
    start: Annotated[list[int | bool], Field(min_length=3, max_length=3)] | None = None

    default_gamma: ClassVar[float] = 1.0

    def apply_defaults(self, context: ParseContext) -> None:
        if self.start is None:
            return
        total, dealer_card, soft = self.start
        if (
            soft not in (0, 1)
            or dealer_card not in CARD_PROBABILITIES
            or (Hand(total, bool(soft)) not in PLAYABLE_HANDS)
        ):
            raise InputError(
                "Expected [player_sum, dealer_card, usable_ace], with a sum from 4 to 21 (from 12 "
                f"with a usable ace) and a card from 1 to 10; got {format_value(self.start)}.",
                "start",
            )

    @property
    def gymnasium_options(self) -> dict[str, Json]:
        return {"natural": self.natural, "sab": self.sab}

    @property
    def space(self) -> Space:
        usable_ace = Axis("usable_ace", 2, [False, True])
        return Space(
            [Axis("player_sum", 32), Axis("dealer_card", 11), usable_ace], ["stick", "hit"]
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        return -1.0, 1.5 if self.natural and not self.sab else 1.0

    def _compute_payout(self, player: Hand, dealer: Hand) -> float:
        if player.natural and not dealer.natural and self.sab:
            return 1.0
        if player.total > dealer.total:
            return 1.5 if player.natural and self.natural and not self.sab else 1.0
        return -1.0 if player.total < dealer.total else 0.0

    def _generate_outcomes(
        self, hand: Hand, dealer_card: int
    ) -> Iterator[tuple[int, float, int, float, bool]]:
        """Yield (action, probability, next_state, reward, terminated) for one state."""
        payout_distribution: dict[float, float] = defaultdict(float)
        for card, probability in CARD_PROBABILITIES.items():
            next_hand = hand.add_card(card)
            is_bust = next_hand.total > 21
            yield HIT, probability, encode_state(next_hand, dealer_card), float(-is_bust), is_bust
            for dealer, final_probability in compute_dealer_distribution(
                deal_hand(dealer_card, card)
            ).items():
                payout_distribution[self._compute_payout(hand, dealer)] += (
                    probability * final_probability
                )
        for payout, probability in payout_distribution.items():
            yield STICK, probability, encode_state(hand, dealer_card), payout, True

    @property
    def is_acyclic(self) -> bool:
        return True

    def _compute_start_distribution(self) -> FloatArray:
        start = np.zeros(OBSERVATION_COUNT + len(CARD_PROBABILITIES))
        if self.start:
            total, dealer_card, soft = self.start
            start[encode_observation(Hand(total, bool(soft)), int(dealer_card))] = 1
            return start
        for first_card, second_card, dealer_card in product(CARD_PROBABILITIES, repeat=3):
            start[encode_state(deal_hand(first_card, second_card), dealer_card)] += (
                CARD_PROBABILITIES[first_card]
                * CARD_PROBABILITIES[second_card]
                * CARD_PROBABILITIES[dealer_card]
            )
        return start

    def build(self) -> Problem:
        natural = deal_hand(1, 10)
        rows = [
            (encode_state(hand, dealer_card), *outcome)
            for hand, dealer_card in product([*PLAYABLE_HANDS, natural], CARD_PROBABILITIES)
            for outcome in self._generate_outcomes(hand, dealer_card)
        ]
        start = self._compute_start_distribution()
        observed = [
            *range(OBSERVATION_COUNT),
            *(encode_observation(natural, dealer_card) for dealer_card in CARD_PROBABILITIES),
        ]
        outcomes = Outcomes(*map(np.array, zip(*rows, strict=True)))
        return Problem(
            self.space, Mdp.from_outcomes(outcomes, 2, start, np.array(observed, np.int32))
        )
