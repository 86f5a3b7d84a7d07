"""How far the whole job has come in a mix's schedule, as a lane can tell without asking another.

Within an epoch, each lane takes every other to have mixed as much as it has. So the amount up to a
change is divided evenly among them. Between epochs the count is set to the true sum.
"""

from ..plan import Part, Plan
from ..ranks.exchange import Ranks
from ..ranks.schedule import Schedule
from ..state import Position


def mixed_before(plan: Plan) -> int:
    """The rows or tokens of all earlier epochs, if the mix has a schedule."""
    if plan.mixed is None and plan.epoch and plan.recipe.scheduled:
        raise ValueError(
            f"mix: the schedule counts from the start of the job, and nothing says how much came"
            f" before epoch {plan.epoch}. Load a state, or run the epochs from 0 in one"
            " st.DataLoader, or let repeat() run them."
        )
    return plan.mixed or 0


def mixed_up_to(end: Position, ranks: Ranks, part: Part) -> int | None:
    """The count for the epoch after one that has stopped here.

    Readers that do not talk let their own lanes stand for all.
    """
    if end.mixed is None and end.epoch:
        return None
    lanes = len(end.lanes)
    known = range(lanes) if ranks.talk else Schedule.of(*ranks[:2], lanes, end.dealt).lanes
    amount = sum(end.lanes[lane].handed_over for lane in known)
    return (end.mixed or 0) + amount * lanes * part.of // len(known)


def refuse_uneven_ends(ranks: Ranks, uneven: str) -> None:
    if ranks.talk and uneven == "allow":
        raise ValueError(
            "mix: a schedule adds up what all ranks have taken as each epoch ends, and with"
            ' uneven="allow" they do not end together. Pass "fill" or "drop".'
        )
