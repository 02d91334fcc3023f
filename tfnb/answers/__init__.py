"""Questions about whole models: where two of them part, and what each layer costs."""
