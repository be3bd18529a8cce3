"""One renderer each for the terminal, Markdown and HTML. They know sections and charts, and nothing of runs."""
