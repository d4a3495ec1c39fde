"""Self-contained HTML pages: the report of a run, and the style and charts that comparisons share."""
