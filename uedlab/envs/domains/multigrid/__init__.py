"""MultiGrid mazes. docs/mazes.md has the rules."""
