"""Exception chains."""


def collect_causes(error: BaseException) -> list[BaseException]:
    """Returns `error`, followed by the chain of its `__cause__` or `__context__`."""
    chain: dict[int, BaseException] = {}
    cause: BaseException | None = error
    while cause is not None and id(cause) not in chain:
        chain[id(cause)] = cause
        cause = cause.__cause__ or cause.__context__
    return [*chain.values()]
