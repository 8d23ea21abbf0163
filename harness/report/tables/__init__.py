"""Build the report's tables as plain text, which the terminal, the page, Markdown and LaTeX each lay out."""
