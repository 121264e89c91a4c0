"""Compare column names and text values, ignoring outer whitespace and letter case."""

from collections.abc import Hashable, Iterable, Sequence
from unicodedata import normalize


def normalize_text(text: str) -> str:
    """Strip outer whitespace, and compose combining characters."""
    return normalize("NFC", text).strip()


def fold_name(name: Hashable) -> str:
    """Return a comparison key without case, character width or outer whitespace."""
    return normalize("NFKC", str(name)).strip().casefold()


def find_matches(name: Hashable, labels: Sequence[Hashable]) -> list[Hashable]:
    """Return the labels equal to `name` or, if there are none, equal after folding."""
    key = fold_name(name)
    return [label for label in labels if label == name] or [
        label for label in labels if fold_name(label) == key
    ]


def check_case_variants(texts: Iterable[str], column_name: Hashable) -> None:
    """Raise ValueError if two values of a column differ only in case or width."""
    spellings: dict[str, str] = {}
    for text in texts:
        first = spellings.setdefault(fold_name(text), text)
        if first != text:
            raise ValueError(
                f"Column {column_name!r} has both {first!r} and {text!r}. If they are "
                "the same value, use one spelling; otherwise pass case_sensitive=True."
            )
