"""Writers for text, Markdown, LaTeX and HTML."""
