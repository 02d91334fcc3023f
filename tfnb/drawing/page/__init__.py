"""One self-contained HTML page: the explorer's own modules, over data packed in advance."""
