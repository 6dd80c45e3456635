"""The errors that an operator can act on."""


class NodeError(Exception):
    """A request that cannot be met. The one-line message names the cause."""


class DatabaseError(NodeError):
    """The database is locked, full or away."""


class NewDatabaseError(NodeError):
    """The node has yet to make or upgrade the tables."""


class StaleError(NodeError):
    """A scan has changed since the caller looked at it."""


class DamagedError(NodeError):
    """A stored file is missing, unreadable, or not the one whose hash was recorded."""
