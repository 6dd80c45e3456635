"""Whose scan it is: the header, the worklist or an operator, and the exam it belongs to."""
