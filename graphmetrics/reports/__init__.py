"""Reports of an evaluation: terminal, JSON, Markdown, JUnit and HTML."""
