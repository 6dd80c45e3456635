"""The web console. It words what `node.actions` and the queries decide."""
