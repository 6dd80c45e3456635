"""The node's configuration: a TOML file, overridden by the environment."""
