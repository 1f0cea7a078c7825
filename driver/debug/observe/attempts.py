"""How often each rule was tried, and why it did not fire."""

from __future__ import annotations

from collections import Counter
from typing import Any

import attrs

from ...passes.observer import Candidate

NO_MATCH = "no match"


@attrs.define
class Attempts:
    """The attempts of one rule."""

    candidate: Candidate
    fired: int = 0
    reasons: Counter[str] = attrs.Factory(Counter)

    @property
    def tried(self) -> int:
        return self.fired + self.reasons.total()

    def miss(self, reason: str | None) -> None:
        self.reasons[reason or NO_MATCH] += 1

    @property
    def why_not(self) -> str:
        """The most common reason, of which a stated one comes before `no match`."""
        if not self.tried:
            return self.candidate.excluded or "the model has no op that it applies to"
        stated = (reason for reason, _ in self.reasons.most_common() if reason != NO_MATCH)
        return next(stated, NO_MATCH if self.reasons else "")

    def to_dict(self) -> dict[str, Any]:
        reasons = dict(self.reasons.most_common())
        return {"tried": self.tried, "fired": self.fired, "why_not": self.why_not or None, "reasons": reasons}
