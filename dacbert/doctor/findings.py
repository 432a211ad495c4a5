"""How a check fails."""


class Unfit(Exception):
    """A check ran, and its result was wrong."""


def require(condition: object, finding: str) -> str:
    """The finding is reported either way."""
    if not condition:
        raise Unfit(finding)
    return finding
