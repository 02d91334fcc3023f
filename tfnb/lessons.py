"""The lessons that come with tfnb, and a student's copies of them."""

from pathlib import Path

from tfnb.errors import FileError

_PACKAGE = Path(__file__).resolve().parent


def originals() -> list[Path]:
    """The lessons in order, then any modules with their exercises.

    A wheel holds them inside the package, and a checkout beside it.
    """
    folder = _PACKAGE / "notebooks"
    folder = folder if folder.is_dir() else _PACKAGE.parent / "notebooks"
    return [*sorted(folder.glob("*.ipynb")), *sorted(folder.glob("*.py"))]


def copy_to(folder: Path) -> list[str]:
    """Give `folder` each lesson that it lacks, and return their names. Nothing is overwritten."""
    copied = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for lesson in originals():
            if _create(folder / lesson.name, lesson.read_bytes()):
                copied.append(lesson.name)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise FileError(f"Cannot put the lessons in {folder}: {reason}.") from None
    return copied


def _create(path: Path, content: bytes) -> bool:
    try:
        with path.open("xb") as stream:
            stream.write(content)
    except FileExistsError:
        return False
    except OSError:
        path.unlink(missing_ok=True)  # half a lesson would pass for a student's work next time
        raise
    return True
