"""What a session does beyond cells and runs, each joining several lower layers."""
