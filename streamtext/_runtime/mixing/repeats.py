"""Keeping a small remote source, as fetching it for thousands of cycles would hold up a mix."""

from ..._base.threads import Memo
from ..fetch import Marked
from ..plan import Plan

_KEPT_SIZE = 1 << 20


def memo_for_repeats(plan: Plan, branch: int) -> Memo[list[Marked]] | None:
    """Where to keep each bundle's blocks, if they are worth keeping."""
    source = plan.recipe.branches[branch].source
    if plan.repeats and source.unit == "B" and not source.local and source.size() <= _KEPT_SIZE:
        return Memo()
    return None
