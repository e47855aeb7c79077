"""What grid domains share. A new one gives a `World`: its cells and its step rule."""
