"""The errors that an operator can act on."""


class NodeError(Exception):
    """A request that cannot be met. The one-line message names the cause."""


class DatabaseError(NodeError):
    """The database is locked, full or away."""


class NewDatabaseError(NodeError):
    """The node has yet to make or upgrade the tables."""
