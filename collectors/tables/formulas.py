"""Keeping text in a CSV file from running as a spreadsheet formula."""

# The apostrophe is here so that `unguard` can tell ours from the text's own.
_RISKY = ("=", "+", "-", "@", "'")


def guard(text: str) -> str:
    return f"'{text}" if text.startswith(_RISKY) or text[:1].isspace() else text


def unguard(cell: str) -> str:
    return cell.removeprefix("'")


def label_header(label: str) -> str:
    """A label's column name, set apart from the fixed columns of the files that we write."""
    return f"'{label}" if label in ("time", "value", "text") else guard(label)
