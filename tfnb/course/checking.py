"""From an exercise's name to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.base import html
from tfnb.course.hints import Unsolved, describe
from tfnb.course.work import Work
from tfnb.errors import Error, NotFoundError
from tfnb.runtime.failures import HOW_TO_FEED
from tfnb.session import Session, current

Exercise = Callable[[Work], Any]
EXERCISES: dict[str, Exercise] = {}


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the exercise is solved. `message` is a hint if it is not."""

    solved: bool
    message: str

    def __bool__(self) -> bool:
        return self.solved

    def __repr__(self) -> str:
        return f"{'Solved' if self.solved else 'Not yet'}. {self.message}".rstrip()

    def _repr_html_(self) -> str:
        word, colour = ("Solved", "#009e73") if self.solved else ("Not yet", "#e69f00")
        style = f"border-left:4px solid {colour};background:{colour}1a;padding:6px 10px"
        return html.block(f"<b>{word}.</b> {escape(self.message)}", style=style)


def exercise(judge: Exercise) -> Exercise:
    """Make a function the exercise of its name.

    It is given a `Work`, and returns its praise, or whether the exercise is solved.
    """
    EXERCISES[judge.__name__] = judge
    return judge


def check(exercise: str, answer: Any = None, *, session: Session | None = None) -> Verdict:
    """Say whether the graph solves an exercise. If not, give a hint.

    `answer` is for an exercise that asks for a Python object, such as a function. A wrong answer
    never raises. Values are computed on a copy, so no variable changes.
    """
    if exercise not in EXERCISES:
        raise NotFoundError(f"There is no exercise {exercise!r}, only {', '.join(EXERCISES)}.")
    work = Work(session or current(), answer)
    try:
        work._require_current_answer()
        outcome = EXERCISES[exercise](work)
    except (Unsolved, Error, AssertionError) as hint:
        problem = str(hint).replace(HOW_TO_FEED, "The exercise has no such input.")
    except tf.errors.OpError as error:
        problem = f"Your graph fails when it runs: {error.message.splitlines()[0]}"
    except Exception as error:  # no exercise foresees every answer
        problem = f"The check cannot judge this answer, and raises {describe(error)}"
    else:
        if verdict := _verdict_of(exercise, outcome):
            return verdict
        problem = verdict.message
    return Verdict(False, " ".join([problem, *work._names.notes()]).strip())


def _verdict_of(exercise: str, outcome: Any) -> Verdict:
    if isinstance(outcome, Verdict):
        return outcome
    if outcome is None or isinstance(outcome, str):
        return Verdict(True, outcome or "")
    if np.asarray(outcome).dtype == bool:
        return Verdict(bool(np.size(outcome) and np.all(outcome)), "")
    if not np.ndim(outcome) and not outcome or np.shape(outcome) == (0,):  # as `a and b` may give
        return Verdict(False, "")
    raise Error(
        f"The exercise {exercise!r} returns {outcome!r}. It should return its praise, None, True "
        "or False."
    )
