"""The checks for the exercises of the lessons: ``course.check("hypotenuse")``."""

from dataclasses import dataclass
from html import escape

import tensorflow as tf

from tfnb.base import html
from tfnb.course.exercises import EXERCISES
from tfnb.course.work import Unsolved, Work
from tfnb.errors import Error, NotFoundError
from tfnb.session import Session, current

__all__ = ["check"]


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the exercise is solved. `message` is a hint if it is not."""

    solved: bool
    message: str

    def __bool__(self) -> bool:
        return self.solved

    def __repr__(self) -> str:
        return f"{'Solved' if self.solved else 'Not yet'}. {self.message}"

    def _repr_html_(self) -> str:
        word, colour = ("Solved", "#009e73") if self.solved else ("Not yet", "#e69f00")
        style = f"border-left:4px solid {colour};background:{colour}1a;padding:6px 10px"
        return html.block(f"<b>{word}.</b> {escape(self.message)}", style=style)


def check(exercise: str, *, session: Session | None = None) -> Verdict:
    """Look at the graph, and say whether it solves an exercise. If not, give a hint.

    A wrong answer never raises. Values are computed on a copy, so no variable changes.
    """
    if exercise not in EXERCISES:
        raise NotFoundError(f"There is no exercise {exercise!r}, only {', '.join(EXERCISES)}.")
    try:
        return Verdict(True, EXERCISES[exercise](Work(session or current())))
    except (Unsolved, Error) as hint:
        return Verdict(False, str(hint))
    except tf.errors.OpError as error:
        return Verdict(False, f"Your graph fails when it runs: {error.message.splitlines()[0]}")
