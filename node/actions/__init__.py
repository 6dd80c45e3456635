"""All that an operator can do, with every guard. The commands and the console only word it."""
