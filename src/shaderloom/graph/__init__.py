"""Graphs of operators, and the programs that replay them with one submit."""
